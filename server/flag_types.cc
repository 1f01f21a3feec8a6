#include "server/flag_types.h"

#include <cmath>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "server/base/errors.h"

namespace sidewarp::server {
namespace {

// G and GB are powers of 1000, and Gi and GiB of 1024, in either case.
std::optional<double> BytesIn(const std::string& size) {
  const std::string lower = absl::AsciiStrToLower(size);
  std::string_view text = absl::StripAsciiWhitespace(lower);
  absl::ConsumeSuffix(&text, "b");
  const bool binary = absl::ConsumeSuffix(&text, "i");
  double unit = 1;
  if (const size_t power = std::string_view("kmgt").find(text.empty() ? ' ' : text.back());
      power != std::string_view::npos) {
    unit = std::pow(binary ? 1024.0 : 1000.0, static_cast<double>(power + 1));
    text.remove_suffix(1);
  } else if (binary) {
    return std::nullopt;
  }
  double count = 0;
  if (!absl::SimpleAtod(text, &count) || !std::isfinite(count)) return std::nullopt;
  return std::round(count * unit);
}

}  // namespace

Duration ParseDuration(const std::string& name, const std::string& text,
                       std::chrono::duration<double, std::nano> unit) {
  const double most = std::chrono::hours(1) / unit;
  if (double count = 0; absl::SimpleAtod(text, &count) && count >= 0 && count <= most) {
    return std::chrono::duration_cast<Duration>(count * unit);
  }
  throw CLI::ValidationError(
      name, absl::StrCat(Quoted(text), " must be a number without a unit, from 0 to ",
                         static_cast<int64_t>(most), ", which is an hour"));
}

size_t ParseSize(const std::string& name, const std::string& text, size_t least, size_t most) {
  const std::optional<double> bytes = BytesIn(text);
  if (!bytes || *bytes < 0) {
    throw CLI::ValidationError(name, Quoted(text) + " must be a size, such as 512MiB or 4GB");
  }
  if (*bytes < static_cast<double>(least)) {
    throw CLI::ValidationError(name, absl::StrCat(Quoted(text), " is less than ", least,
                                                  " bytes; give a size such as 512MiB or 4GB"));
  }
  if (*bytes > static_cast<double>(most)) {
    throw CLI::ValidationError(name, absl::StrCat(Quoted(text), " is too much; the most is ", most,
                                                  " bytes, about ", BytesText(most)));
  }
  return static_cast<size_t>(*bytes);
}

CLI::Option* AddPath(CLI::App& app, const std::string& name, std::string& path,
                     const std::string& help, const std::string& kind) {
  return app.add_option(name, path, help)
      ->check(
          [kind](const std::string& text) { return text.empty() ? "it must name a " + kind : ""; })
      ->type_name("FILE");
}

}  // namespace sidewarp::server
