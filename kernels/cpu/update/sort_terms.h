// An update's first stage on the CPU.
#ifndef SIDEWARP_KERNELS_CPU_UPDATE_SORT_TERMS_H_
#define SIDEWARP_KERNELS_CPU_UPDATE_SORT_TERMS_H_

#include <cstdint>
#include <span>

#include "kernels/lookup.h"
#include "kernels/update_layout.h"

namespace sidewarp::kernels::cpu {

struct Term {
  uint32_t row;   // The table's row_count for an id that is skipped.
  uint32_t grad;  // The gradient's first element.
  float scale;
};

// Writes the terms of one feature, and returns what it found among the ids.
LookupReport ListTerms(const LookupProblem& lookup, const LookupFeature& feature,
                       const UpdateLayout::Feature& place, Term* terms);

// A stable sort by row. `spare` has room for as many terms.
void SortTerms(std::span<Term> terms, uint32_t highest_row, Term* spare);

}  // namespace sidewarp::kernels::cpu

#endif  // SIDEWARP_KERNELS_CPU_UPDATE_SORT_TERMS_H_
