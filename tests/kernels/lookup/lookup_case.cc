#include "tests/kernels/lookup/lookup_case.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "gtest/gtest.h"
#include "sidewarp/narrow_float.h"

namespace sidewarp::testing {
namespace {

using kernels::Pooling;

struct Term {
  const float* row;
  double weight;
  // A quantised value is a difference of numbers that are up to this large.
  double span;
};

// The rows that count in the bag at ids[begin, end). Every row of a cached table counts as a miss.
std::vector<Term> TermsOf(const LookupCase& lookup, const Table& table, int64_t begin, int64_t end,
                          kernels::LookupReport& report) {
  std::vector<Term> terms;
  for (int64_t position = begin; position < end; ++position) {
    int64_t id = lookup.ids[position];
    if (id == lookup.padding_id) continue;
    if (table.view.keyed()) {
      if (!table.row_of_key.contains(id)) {
        ++report.unknown_ids;
        continue;
      }
      id = table.row_of_key.at(id);
    } else if (id < 0 || id >= table.view.row_count) {
      if (report.bad.count++ == 0) report.bad.first_position = position;
      continue;
    }
    report.cache_misses += table.view.cache != nullptr;
    const size_t start = table.values.size() - (table.view.row_count - id) * table.view.dim;
    Term& term = terms.emplace_back(&table.values.at(start),
                                    lookup.weights.empty() ? 1 : lookup.weights[position]);
    if (!IsQuantised(table.view.format)) continue;
    const auto [low, high] = std::ranges::minmax(std::span(term.row, table.view.dim));
    term.span = (std::abs(low) + std::abs(high)) * std::abs(term.weight);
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
  double span = 0;
  double max = -std::numeric_limits<double>::infinity();
  for (const Term& term : terms) {
    const double x = term.row[column] * term.weight;
    sum += x;
    magnitude += std::abs(x) + term.span;
    span = std::max(span, term.span);
    if (x > max || std::isnan(x)) max = x;
  }
  if (pooling == Pooling::kMax) return {max, 0x1p-24 * std::abs(max) + 0x1p-22 * span};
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

// Where a result is, and the ids that make it.
struct Bag {
  const Feature* feature;
  int64_t begin;
  int64_t end;
  int64_t out_start;
  bool is_copy = false;  // Of a shared feature's first sample.
};

std::vector<Bag> BagsOf(const LookupCase& lookup) {
  const int64_t batch = lookup.batch();
  const int64_t width = lookup.width();
  std::vector<Bag> bags;
  auto length = lookup.lengths.begin();
  int64_t begin = 0;
  int64_t end = 0;
  int64_t start = 0;
  for (const Feature& feature : lookup.features) {
    for (int64_t sample = 0; sample < batch; ++sample) {
      const bool is_copy = feature.shared && sample > 0;
      if (!is_copy) begin = std::exchange(end, end + *length++);
      if (lookup.pooled()) {
        bags.push_back({&feature, begin, end, sample * width + start, is_copy});
      } else if (!is_copy) {
        for (int64_t i = begin; i < end; ++i, start += feature.table->view.dim) {
          bags.push_back({&feature, i, i + 1, start});
        }
      }
    }
    if (lookup.pooled()) start += feature.table->view.dim;
  }
  return bags;
}

}  // namespace

int64_t LookupCase::batch() const {
  const int64_t shared = std::ranges::count(features, true, &Feature::shared);
  if (shared == std::ssize(features)) return 1;
  return (std::ssize(lengths) - shared) / (std::ssize(features) - shared);
}

int64_t LookupCase::width() const {
  int64_t sum = 0;
  for (const Feature& feature : features) sum += feature.table->view.dim;
  return sum;
}

int64_t LookupCase::out_elements() const {
  int64_t sum = 0;
  for (const Bag& bag : BagsOf(*this)) sum += bag.feature->table->view.dim;
  return sum;
}

void ExpectCorrect(const LookupCase& lookup, const LookupResult& result) {
  const std::vector<float> out = DecodeFloats(result.out, lookup.out_dtype);
  kernels::LookupReport report;
  kernels::LookupReport ignored;
  for (const Bag& bag : BagsOf(lookup)) {
    const auto& [table, pooling, shared] = *bag.feature;
    const std::vector<Term> terms =
        TermsOf(lookup, *table, bag.begin, bag.end, bag.is_copy ? ignored : report);
    for (int column = 0; column < table->view.dim; ++column) {
      const float actual = out[bag.out_start + column];
      const Answer answer = Pool(terms, column, pooling);
      if (Matches(actual, answer, lookup.out_dtype)) continue;
      FAIL() << actual << " should be " << answer.value << ": feature "
             << bag.feature - lookup.features.data() << " (" << NameOf(table->view.format)
             << ", dim " << table->view.dim << ", pooling " << static_cast<int>(pooling)
             << (shared ? ", shared" : "") << "), batch " << lookup.batch() << ", ids " << bag.begin
             << " to " << bag.end << ", column " << column << ", as " << NameOf(lookup.out_dtype);
    }
  }
  EXPECT_EQ(result.report.bad.count, report.bad.count);
  EXPECT_EQ(result.report.bad.first_position, report.bad.first_position);
  EXPECT_EQ(result.report.unknown_ids, report.unknown_ids);
  EXPECT_EQ(result.report.cache_hits + result.report.cache_misses, report.cache_misses);
}

}  // namespace sidewarp::testing
