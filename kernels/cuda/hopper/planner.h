// Turns problems into a launch's plan. Nothing here needs a GPU.
#ifndef SIDEWARP_KERNELS_CUDA_HOPPER_PLANNER_H_
#define SIDEWARP_KERNELS_CUDA_HOPPER_PLANNER_H_

#include <cstddef>
#include <cstdint>
#include <span>

#include "kernels/attention.h"
#include "kernels/cuda/hopper/plan.h"
#include "kernels/cuda/hopper/tiling.h"
#include "kernels/paged_attention.h"

namespace sidewarp::kernels::cuda::hopper {

// What becomes one Request.
struct Task {
  AttentionProblem problem;
  // If set, `problem` is its step, whose new keys and values have been appended.
  const PagedAttentionProblem* paged = nullptr;
};

// The index of the problem's tiling in kTilings.
// REQUIRES: its elements have 8 or 16 bits, and no head dim exceeds kMaxHeadDim.
size_t TilingOf(const AttentionProblem& problem);

// At least what the problem adds to a plan.
size_t PlanBytesOf(const AttentionProblem& problem);
size_t PlanBytesOf(const PagedAttentionProblem& problem);

struct Plan {
  std::span<Request> requests;  // One for each task, complete but for its tensor maps.
  std::span<Segment> segments;  // In the order in which they are to be worked on.
  size_t bytes;
};

// `tiling` is that of the tasks' problems. The keys and values of a band of heads take about
// `band_bytes`. REQUIRES: `memory` is aligned for a Request.
Plan WritePlan(std::span<const Task> tasks, size_t tiling, int64_t band_bytes, std::byte* memory);

// Cuts items of the last wave into parts, if blocks that would be idle can end it sooner that way.
// REQUIRES: the plan has a segment.
Deal DealItems(const Plan& plan, const Tiling& tiling, int blocks);

}  // namespace sidewarp::kernels::cuda::hopper

#endif  // SIDEWARP_KERNELS_CUDA_HOPPER_PLANNER_H_
