#include "client/cli/scrape.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace sidewarp::cli {
namespace {

// `text` is what stands between the braces. Escapes in a value are kept as they are.
bool ParseLabels(std::string_view text, Scrape::Labels& labels) {
  while (!text.empty()) {
    const size_t equals = text.find("=\"");
    if (equals == std::string_view::npos) return false;
    const size_t begin = equals + 2;
    size_t end = begin;
    while (end < text.size() && text[end] != '"') end += text[end] == '\\' ? 2 : 1;
    if (end >= text.size()) return false;
    labels.emplace(text.substr(0, equals), text.substr(begin, end - begin));
    text = absl::StripPrefix(text.substr(end + 1), ",");
  }
  return true;
}

}  // namespace

absl::StatusOr<Scrape> Scrape::Parse(std::string_view text) {
  Scrape scrape;
  for (const std::string_view line : absl::StrSplit(text, '\n', absl::SkipEmpty())) {
    if (line.starts_with('#')) continue;
    const size_t space = std::min(line.rfind(' '), line.size());
    const size_t brace = std::min(line.find('{'), space);
    const std::string_view braced = line.substr(brace, space - brace);
    Labels labels;
    double value = 0;
    if (!absl::SimpleAtod(line.substr(space), &value) ||
        !ParseLabels(absl::StripSuffix(absl::StripPrefix(braced, "{"), "}"), labels)) {
      return absl::DataLossError(absl::StrCat("this line of the metrics is no sample: ", line));
    }
    scrape.series_[std::string(line.substr(0, brace))][labels] = value;
  }
  return scrape;
}

void Scrape::Add(const Scrape& other, double weight) {
  for (const auto& [name, family] : other.series_) {
    for (const auto& [labels, value] : family) series_[name][labels] += weight * value;
  }
}

std::map<Scrape::Labels, double> Scrape::Select(const std::string& name,
                                                const Labels& filter) const {
  std::map<Labels, double> selected;
  if (const auto family = series_.find(name); family != series_.end()) {
    for (const auto& series : family->second) {
      if (std::ranges::includes(series.first, filter)) selected.insert(series);
    }
  }
  return selected;
}

std::optional<double> Scrape::Sum(const std::string& name, const Labels& filter) const {
  std::optional<double> sum;
  for (const auto& [labels, value] : Select(name, filter)) sum = sum.value_or(0) + value;
  return sum;
}

std::set<std::string> Scrape::ValuesOf(const std::string& label, const std::string& name,
                                       const Labels& filter) const {
  std::set<std::string> values;
  for (const auto& [labels, value] : Select(name, filter)) {
    if (value > 0 && labels.contains(label)) values.insert(labels.at(label));
  }
  return values;
}

std::optional<double> Scrape::Mean(const std::string& histogram, const Labels& filter) const {
  const double count = Sum(histogram + "_count", filter).value_or(0);
  if (count <= 0) return std::nullopt;
  return Sum(histogram + "_sum", filter).value_or(0) / count;
}

std::optional<double> Scrape::Quantile(double fraction, const std::string& histogram,
                                       const Labels& filter) const {
  std::map<double, double> count_up_to;
  for (const auto& [labels, count] : Select(histogram + "_bucket", filter)) {
    double bound = 0;
    if (labels.contains("le") && absl::SimpleAtod(labels.at("le"), &bound)) {
      count_up_to[bound] += count;
    }
  }
  if (count_up_to.empty() || count_up_to.rbegin()->second <= 0) return std::nullopt;
  const double rank = fraction * count_up_to.rbegin()->second;
  double lower = 0;
  double below = 0;
  for (const auto& [upper, count] : count_up_to) {
    if (std::isinf(upper)) break;
    if (count >= rank) return lower + (upper - lower) * (rank - below) / (count - below);
    lower = upper;
    below = count;
  }
  return lower;
}

}  // namespace sidewarp::cli
