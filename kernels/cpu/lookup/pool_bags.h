// The vector code of a CPU lookup, dispatched at run time.
#ifndef SIDEWARP_KERNELS_CPU_LOOKUP_POOL_BAGS_H_
#define SIDEWARP_KERNELS_CPU_LOOKUP_POOL_BAGS_H_

#include <cstddef>

#include "kernels/cpu/lookup/bag_run.h"

namespace sidewarp::kernels::cpu {

// Room for whole vectors, which also keeps two threads' scratch out of one cache line.
inline constexpr size_t kScratchSlack = 32;

// Writes the bags' output and adds their bad and unknown ids to the problem's report. Runs of one
// problem may be pooled at the same time. `scratch` has room for the feature's dim plus
// kScratchSlack.
void PoolBags(const BagRun& run, float* scratch);

}  // namespace sidewarp::kernels::cpu

#endif  // SIDEWARP_KERNELS_CPU_LOOKUP_POOL_BAGS_H_
