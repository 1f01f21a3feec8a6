// One row's step on the CPU, with the best vectors that it has.
#ifndef SIDEWARP_KERNELS_CPU_UPDATE_STEP_ROW_H_
#define SIDEWARP_KERNELS_CPU_UPDATE_STEP_ROW_H_

#include <cstddef>
#include <span>

#include "kernels/cpu/update/sort_terms.h"
#include "kernels/update.h"

namespace sidewarp::kernels::cpu {

// Room for two rows, each rounded up to whole vectors.
constexpr size_t StepScratchFloats(size_t dim) { return 2 * (dim + 16); }

// `run` has all the terms of one row. Writes its new elements to `to`, which may be the row itself,
// and returns its new moment.
float StepRow(const UpdateProblem& problem, const TableView& table, std::span<const Term> run,
              float moment, std::byte* to, float* scratch);

}  // namespace sidewarp::kernels::cpu

#endif  // SIDEWARP_KERNELS_CPU_UPDATE_STEP_ROW_H_
