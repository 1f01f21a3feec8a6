#include "client/cli/text_table.h"

#include <algorithm>
#include <numeric>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"

namespace sidewarp::cli {
namespace {

constexpr size_t kColumnGap = 2;
constexpr size_t kShortenedWidth = 24;

// Three digits, and the first of `units`, each a thousand of the one before, that allows that.
std::string Scaled(double value, std::initializer_list<std::string_view> units) {
  const std::string_view* unit = units.begin();
  for (; value >= 999.5 && unit + 1 != units.end(); ++unit) value /= 1000;
  int decimals = 0;
  if (value > 0 && value < 99.95) decimals = value < 9.995 ? 2 : 1;
  return absl::StrFormat("%.*f%s", decimals, value, *unit);
}

// Names that share a start differ at their ends, so both are kept.
std::string Shortened(const std::string& text, size_t width) {
  if (text.size() <= width) return text;
  const size_t head = width / 2;
  return text.substr(0, head) + "~" + text.substr(text.size() - (width - head - 1));
}

}  // namespace

std::string CountText(std::optional<double> count) {
  return count ? Scaled(*count, {"", "k", "M", "G", "T", "P"}) : "-";
}

std::string TimeText(std::optional<double> seconds) {
  return seconds ? Scaled(*seconds * 1e6, {"us", "ms", "s"}) : "-";
}

std::vector<std::string> TextTable::Lines(size_t width) const {
  std::vector<size_t> widths(rows_[0].size());
  for (const auto& row : rows_) {
    for (size_t i = 0; i < widths.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  const auto too_wide = [&] {
    return std::reduce(widths.begin(), widths.end(), kColumnGap * (widths.size() - 1)) > width;
  };
  for (size_t i = 0; i < text_columns_; ++i) {
    while (widths[i] > kShortenedWidth && too_wide()) --widths[i];
  }
  while (widths.size() > 1 && too_wide()) widths.pop_back();

  std::vector<std::string> lines;
  for (const auto& row : rows_) {
    std::string& line = lines.emplace_back();
    for (size_t i = 0; i < widths.size(); ++i) {
      const std::string cell = Shortened(row[i], widths[i]);
      const std::string padding(widths[i] - cell.size(), ' ');
      line += i < text_columns_ ? cell + padding : padding + cell;
      line.append(kColumnGap, ' ');
    }
    absl::StripTrailingAsciiWhitespace(&line);
  }
  return lines;
}

}  // namespace sidewarp::cli
