// Plans and starts one launch of the kernel.
#ifndef SIDEWARP_KERNELS_CUDA_HOPPER_LAUNCHER_H_
#define SIDEWARP_KERNELS_CUDA_HOPPER_LAUNCHER_H_

#include <cstddef>
#include <span>
#include <utility>

#include "absl/status/statusor.h"
#include "kernels/allocation.h"
#include "kernels/cuda/hopper/planner.h"
#include "kernels/cuda/hopper/tensor_map.h"
#include "kernels/cuda/runtime.h"

namespace sidewarp::kernels::cuda::hopper {

class Launcher {
 public:
  static absl::StatusOr<Launcher> Create(const Gpu& gpu);

  // Uses the start of `memory`. REQUIRES: the tasks come from problems of this tiling and one type,
  // all or none are paged, and each has queries.
  absl::Status Launch(std::span<const Task> tasks, size_t tiling, const PlanMemory& memory,
                      Stream& stream) const;

 private:
  Launcher(const Gpu& gpu, TensorMapEncoder encoder, Allocation tickets)
      : gpu_(gpu), encoder_(encoder), tickets_(std::move(tickets)) {}

  absl::Status MapTensors(const Task& task, const Tiling& tiling, Request& request) const;

  Gpu gpu_;
  TensorMapEncoder encoder_;
  Allocation tickets_;  // One counter serves all launches, as they run one after another.
};

}  // namespace sidewarp::kernels::cuda::hopper

#endif  // SIDEWARP_KERNELS_CUDA_HOPPER_LAUNCHER_H_
