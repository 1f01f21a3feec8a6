#include "kernels/cpu/update/sort_terms.h"

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>

namespace sidewarp::kernels::cpu {
namespace {

// Fewer terms than this are sorted sooner than a digit's counts are cleared.
constexpr size_t kFewestForRadix = 128;
constexpr int kMostDigitBits = 12;

int64_t RowOfId(const LookupProblem& lookup, const TableView& table, int64_t position,
                LookupReport& report) {
  const int64_t id = lookup.id_dtype == DType::kInt32
                         ? static_cast<const volatile int32_t*>(lookup.ids)[position]
                         : static_cast<const volatile int64_t*>(lookup.ids)[position];
  if (id == lookup.padding_id) return kNoRow;
  if (table.keyed()) {
    const int64_t row = FindKey(table.keys, id).row;
    if (row == kNoRow) ++report.unknown_ids;
    return row;
  }
  if (id >= 0 && id < table.row_count) return id;
  if (report.bad.count++ == 0) report.bad.first_position = position;
  return kNoRow;
}

}  // namespace

LookupReport ListTerms(const LookupProblem& lookup, const LookupFeature& feature,
                       const UpdateLayout::Feature& place, Term* terms) {
  LookupReport report;
  if (place.term_count == 0) return report;
  const int64_t* offsets = lookup.host_offsets.data() + place.first_bag;
  for (int64_t bag = 0; bag < feature.BagCount(lookup.batch); ++bag) {
    int64_t kept = 0;
    for (int64_t position = offsets[bag]; position < offsets[bag + 1]; ++position) {
      const int64_t row = RowOfId(lookup, feature.table, position, report);
      const int64_t index = position - place.first_id;
      kept += row == kNoRow ? 0 : 1;
      const int64_t sample = feature.pooling == Pooling::kNone ? index : bag;
      terms[index] = {.row = static_cast<uint32_t>(row == kNoRow ? feature.table.row_count : row),
                      .grad = static_cast<uint32_t>(place.first_grad + sample * place.grad_stride),
                      .scale = lookup.weights == nullptr ? 1 : lookup.weights[position]};
    }
    if (feature.pooling != Pooling::kMean || kept == 0) continue;
    for (int64_t position = offsets[bag]; position < offsets[bag + 1]; ++position) {
      terms[position - place.first_id].scale /= static_cast<float>(kept);
    }
  }
  for (int64_t i = place.id_count; i < place.term_count;
       ++i) {  // A shared feature's other samples.
    terms[i] = terms[i - place.id_count];
    terms[i].grad += place.grad_stride;
  }
  return report;
}

void SortTerms(std::span<Term> terms, uint32_t highest_row, Term* spare) {
  if (terms.size() < kFewestForRadix) {
    for (auto next = terms.begin(); next != terms.end(); ++next) {
      std::rotate(std::ranges::upper_bound(terms.begin(), next, next->row, {}, &Term::row), next,
                  next + 1);
    }
    return;
  }
  const auto bits = static_cast<int>(std::bit_width(highest_row | 1));
  const int passes = (bits + kMostDigitBits - 1) / kMostDigitBits;
  const int digit_bits = (bits + passes - 1) / passes;
  const uint32_t digits = 1U << digit_bits;
  std::span<Term> from = terms;
  std::span<Term> to(spare, terms.size());
  std::array<uint32_t, 1 << kMostDigitBits> starts;
  for (int shift = 0; shift < bits; shift += digit_bits) {
    std::fill_n(starts.begin(), digits, 0);
    for (const Term& term : from) ++starts[term.row >> shift & (digits - 1)];
    std::exclusive_scan(starts.begin(), starts.begin() + digits, starts.begin(), 0U);
    for (const Term& term : from) to[starts[term.row >> shift & (digits - 1)]++] = term;
    std::swap(from, to);
  }
  if (from.data() != terms.data()) std::ranges::copy(from, terms.begin());
}

}  // namespace sidewarp::kernels::cpu
