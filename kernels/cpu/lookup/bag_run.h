// One thread's share of a CPU lookup at a time.
#ifndef SIDEWARP_KERNELS_CPU_LOOKUP_BAG_RUN_H_
#define SIDEWARP_KERNELS_CPU_LOOKUP_BAG_RUN_H_

#include <cstdint>

#include "kernels/lookup.h"

namespace sidewarp::kernels::cpu {

// Consecutive bags of one feature.
struct BagRun {
  const LookupProblem* problem;
  const LookupFeature* feature;
  const int64_t* offsets;  // The feature's own.
  int64_t first_bag;
  int64_t end_bag;
  int64_t out_start;   // The feature's first element in the problem's output.
  int64_t out_stride;  // In elements.

  // Where the ids of `bag` start. Without pooling, each id is a bag.
  int64_t Bound(int64_t bag) const {
    return feature->pooling == Pooling::kNone ? offsets[0] + bag : offsets[bag];
  }
};

}  // namespace sidewarp::kernels::cpu

#endif  // SIDEWARP_KERNELS_CPU_LOOKUP_BAG_RUN_H_
