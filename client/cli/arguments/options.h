// The kinds of option that commands share.
#ifndef SIDEWARP_CLIENT_CLI_ARGUMENTS_OPTIONS_H_
#define SIDEWARP_CLIENT_CLI_ARGUMENTS_OPTIONS_H_

#include <CLI/CLI.hpp>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "sidewarp/requests.h"

namespace sidewarp::cli {

// A word, and what it stands for. A second word for the same is accepted but not advertised.
template <class Value>
using Words = std::vector<std::pair<std::string, Value>>;

template <class Value>
std::string ListOf(const Words<Value>& words) {
  std::string list;
  for (size_t i = 0; i < words.size(); ++i) {
    if (i == 0 || words[i].second != words[i - 1].second) list += "|" + words[i].first;
  }
  return list.substr(1);
}

template <class Value>
Value Meaning(const Words<Value>& words, const std::string& name, const std::string& word) {
  for (const auto& [known, value] : words) {
    if (word == known) return value;
  }
  throw CLI::ValidationError(name, "'" + word + "' is not one of " + ListOf(words));
}

template <class Value, class Target>
CLI::Option* AddChoice(CLI::App& app, const std::string& name, Target& target,
                       const Words<Value>& words, const std::string& help) {
  const auto set = [=, &target](const std::string& word) { target = Meaning(words, name, word); };
  return app.add_option_function<std::string>(name, set, help)->type_name(ListOf(words));
}

template <class Target>
void AddFloatType(CLI::App& app, const std::string& name, Target& target, const std::string& help) {
  AddChoice<DType>(app, name, target,
                   {{"float32", DType::kFloat32},
                    {"fp32", DType::kFloat32},
                    {"float16", DType::kFloat16},
                    {"fp16", DType::kFloat16},
                    {"bfloat16", DType::kBFloat16},
                    {"bf16", DType::kBFloat16}},
                   help);
}

inline void AddRowFormat(CLI::App& app, const std::string& name, std::optional<RowFormat>& target,
                         const std::string& help) {
  const std::map<RowFormat, std::string> short_names = {{RowFormat::kFloat32, "fp32"},
                                                        {RowFormat::kFloat16, "fp16"},
                                                        {RowFormat::kBFloat16, "bf16"},
                                                        {RowFormat::kFloat8E4M3, "fp8"}};
  Words<RowFormat> words;
  for (const RowFormat format : kRowFormats) {
    words.emplace_back(NameOf(format), format);
    if (short_names.contains(format)) words.emplace_back(short_names.at(format), format);
    if (format == RowFormat::kFloat8E4M3) words.emplace_back(NameOf(DType::kFloat8E4M3), format);
  }
  AddChoice(app, name, target, words,
            help + ". One of " + absl::StrReplaceAll(ListOf(words), {{"|", ", "}}))
      ->type_name("FORMAT");
}

template <class Item>
CLI::Option* AddList(CLI::App& app, const std::string& name, std::vector<Item>& items,
                     const std::string& help) {
  return app.add_option(name, items, help)->delimiter(',')->allow_extra_args(false);
}

inline void AddLayout(CLI::App& app, Layout& layout) {
  AddChoice<Layout>(app, "--layout", layout, {{"bshd", Layout::kBshd}, {"bhsd", Layout::kBhsd}},
                    "bshd (default): [batch, tokens, heads, dim]. bhsd: PyTorch's order");
}

// Its help shows the default, if there is one.
template <class Number>
CLI::Option* AddNumber(CLI::App& app, const std::string& name, Number& number, double least,
                       double most, const std::string& help) {
  const auto check = [=](const std::string& text) {
    char* rest = nullptr;
    const double value = std::strtod(text.c_str(), &rest);
    if (absl::ascii_isalpha(*rest))
      return absl::StrFormat("it is %s, and must be a number without a unit", text);
    if (value >= least && value <= most) return std::string();
    return absl::StrFormat("it is %s, and must be from %.10g to %.10g", text, least, most);
  };
  return app.add_option(name, number, help)->check(check)->capture_default_str();
}

inline CLI::Option* AddTensor(CLI::App& app, const std::string& name, std::string& argument,
                              const std::string& help, const std::string& form = "FILE|LIST") {
  const auto check = [](const std::string& text) {
    return text.empty() ? "it is empty; name a .npy file" : "";
  };
  return app.add_option(name, argument, help)->type_name(form)->check(check);
}

}  // namespace sidewarp::cli

#endif  // SIDEWARP_CLIENT_CLI_ARGUMENTS_OPTIONS_H_
