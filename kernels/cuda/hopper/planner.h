// Turns problems into a launch's plan. Nothing here needs a GPU.
#ifndef SIDEWARP_KERNELS_CUDA_HOPPER_PLANNER_H_
#define SIDEWARP_KERNELS_CUDA_HOPPER_PLANNER_H_

#include <cstddef>
#include <cstdint>
#include <span>

#include "kernels/attention.h"
#include "kernels/cuda/hopper/plan.h"
#include "kernels/cuda/hopper/tiling.h"

namespace sidewarp::kernels::cuda::hopper {

// The index of the problem's tiling in kTilings. REQUIRES: no head dim exceeds kMaxHeadDim.
size_t TilingOf(const AttentionProblem& problem);

// At least what the problem adds to a plan.
size_t PlanBytesOf(const AttentionProblem& problem);

// Sets all of `request` but its tensor maps.
void DescribeRequest(const AttentionProblem& problem, Request& request);

// Writes the problems' segments from `segments` on, in the order in which they are to be worked on,
// and returns them. The keys and values of a band of heads take about `band_bytes`.
std::span<Segment> PlanSegments(std::span<const AttentionProblem* const> problems,
                                const Tiling& tiling, int64_t band_bytes, Segment* segments);

}  // namespace sidewarp::kernels::cuda::hopper

#endif  // SIDEWARP_KERNELS_CUDA_HOPPER_PLANNER_H_
