// The host half of keeping caches of hot rows up to date.
#ifndef SIDEWARP_KERNELS_WAVE_LOOKUP_UPKEEP_PLANNER_H_
#define SIDEWARP_KERNELS_WAVE_LOOKUP_UPKEEP_PLANNER_H_

#include <span>

#include "absl/status/status.h"
#include "kernels/wave/lookup/planner.h"

namespace sidewarp::kernels::wave::lookup {

// Starts what is to be done in the caches of the tables of `problems` before their lookup: the
// sweeps that are due, and the fetching of guests.
// REQUIRES: the lookup's plan already has its views of the caches.
absl::Status PrepareCaches(std::span<const LookupProblem* const> problems, Backend& backend,
                           Stream& stream);

}  // namespace sidewarp::kernels::wave::lookup

#endif  // SIDEWARP_KERNELS_WAVE_LOOKUP_UPKEEP_PLANNER_H_
