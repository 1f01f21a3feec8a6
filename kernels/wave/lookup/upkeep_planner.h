// The host half of keeping caches of hot rows up to date.
#ifndef SIDEWARP_KERNELS_WAVE_LOOKUP_SWEEP_PLANNER_H_
#define SIDEWARP_KERNELS_WAVE_LOOKUP_SWEEP_PLANNER_H_

#include <span>

#include "absl/status/status.h"
#include "kernels/wave/lookup/planner.h"

namespace sidewarp::kernels::wave::lookup {

// Starts the sweeps that are due in the caches of the tables of `problems`, if any, and counts the
// problems' ids towards the next.
absl::Status SweepCaches(std::span<const LookupProblem* const> problems, Backend& backend,
                         Stream& stream);

}  // namespace sidewarp::kernels::wave::lookup

#endif  // SIDEWARP_KERNELS_WAVE_LOOKUP_SWEEP_PLANNER_H_
