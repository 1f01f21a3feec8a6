// Figures in columns, for people to read.
#ifndef SIDEWARP_CLIENT_CLI_TEXT_TABLE_H_
#define SIDEWARP_CLIENT_CLI_TEXT_TABLE_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace sidewarp::cli {

// As in "12.3k" and "45.0us". What is not known is "-".
std::string CountText(std::optional<double> count);
std::string TimeText(std::optional<double> seconds);

class TextTable {
 public:
  // The first `text_columns` are set to the left, and the others to the right.
  TextTable(std::vector<std::string> headings, size_t text_columns)
      : rows_{std::move(headings)}, text_columns_(text_columns) {}

  // REQUIRES: there is a cell for each heading.
  void AddRow(std::vector<std::string> cells) { rows_.push_back(std::move(cells)); }
  bool empty() const { return rows_.size() == 1; }

  // The headings, and then the rows. To fit `width`, long texts are shortened and then the last
  // columns left out, so that no figure is cut. The first column always stays.
  std::vector<std::string> Lines(size_t width = SIZE_MAX) const;

 private:
  std::vector<std::vector<std::string>> rows_;
  size_t text_columns_;
};

}  // namespace sidewarp::cli

#endif  // SIDEWARP_CLIENT_CLI_TEXT_TABLE_H_
