#include "tests/kernels/lookup/lookup_case.h"

#include <algorithm>
#include <cmath>

#include "gtest/gtest.h"
#include "sidewarp/narrow_float.h"

namespace sidewarp::testing {
namespace {

using kernels::Pooling;

struct Term {
  const float* row;
  double weight;
};

// The rows that count in the bag at ids[begin, end).
std::vector<Term> TermsOf(const LookupCase& lookup, const Table& table, int64_t begin, int64_t end,
                          kernels::BadIdReport& report) {
  std::vector<Term> terms;
  for (int64_t position = begin; position < end; ++position) {
    const int64_t id = lookup.ids[position];
    if (id == lookup.padding_id) continue;
    if (id < 0 || id >= table.view.row_count) {
      if (report.count++ == 0) report.first_position = position;
      continue;
    }
    const size_t start = table.values.size() - (table.view.row_count - id) * table.view.dim;
    terms.push_back(
        {&table.values.at(start), lookup.weights.empty() ? 1 : lookup.weights[position]});
  }
  return terms;
}

struct Answer {
  double value = 0;
  double tolerance = 0;
};

Answer Pool(std::span<const Term> terms, int column, Pooling pooling) {
  if (terms.empty()) return {};
  double sum = 0;
  double magnitude = 0;
  double max = -std::numeric_limits<double>::infinity();
  for (const Term& term : terms) {
    const double x = term.row[column] * term.weight;
    sum += x;
    magnitude += std::abs(x);
    if (x > max || std::isnan(x)) max = x;
  }
  if (pooling == Pooling::kMax) return {max, 0x1p-24 * std::abs(max)};
  const auto count = static_cast<double>(terms.size());
  const double divisor = pooling == Pooling::kMean ? count : 1;
  // Rounding errors add up like a random walk.
  return {sum / divisor, 0x1p-23 * (1 + std::sqrt(count)) * magnitude / divisor};
}

bool Matches(float actual, Answer answer, DType dtype) {
  if (std::isnan(answer.value)) return std::isnan(actual);
  if (std::isinf(answer.value)) return actual == answer.value;
  const double size = std::abs(answer.value) + answer.tolerance;
  double rounding = 0;
  if (dtype == DType::kFloat16) rounding = std::max(0x1p-11 * size, 0x1p-25);
  if (dtype == DType::kBFloat16) rounding = 0x1p-8 * size;
  return std::abs(actual - answer.value) <= answer.tolerance + rounding;
}

}  // namespace

int64_t LookupCase::width() const {
  int64_t sum = 0;
  for (const Feature& feature : features) sum += feature.table->view.dim;
  return sum;
}

void ExpectCorrect(const LookupCase& lookup, const LookupResult& result) {
  const std::vector<float> out = DecodeFloats(result.out, lookup.out_dtype);
  const int64_t batch = lookup.batch();
  const int64_t width = lookup.width();
  kernels::BadIdReport report;
  int64_t position = 0;
  int64_t first_column = 0;
  for (size_t f = 0; f < lookup.features.size(); ++f) {
    const auto& [table, pooling] = lookup.features[f];
    for (int64_t sample = 0; sample < batch; ++sample) {
      const int64_t length = lookup.lengths[f * batch + sample];
      const std::vector<Term> terms = TermsOf(lookup, *table, position, position + length, report);
      position += length;
      for (int column = 0; column < table->view.dim; ++column) {
        const float actual = out[sample * width + first_column + column];
        const Answer answer = Pool(terms, column, pooling);
        ASSERT_TRUE(Matches(actual, answer, lookup.out_dtype))
            << actual << " should be " << answer.value << ": feature " << f << " ("
            << NameOf(table->view.format) << ", dim " << table->view.dim << ", pooling "
            << static_cast<int>(pooling) << "), sample " << sample << " of " << batch << " ("
            << length << " ids), column " << column << ", as " << NameOf(lookup.out_dtype);
      }
    }
    first_column += table->view.dim;
  }
  EXPECT_EQ(result.report.count, report.count);
  EXPECT_EQ(result.report.first_position, report.first_position);
}

}  // namespace sidewarp::testing
