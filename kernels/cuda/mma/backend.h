// The mma.sync kernels on an NVIDIA GPU.
#ifndef SIDEWARP_KERNELS_CUDA_MMA_BACKEND_H_
#define SIDEWARP_KERNELS_CUDA_MMA_BACKEND_H_
#include "absl/status/statusor.h"
#include "kernels/cuda/mma/planner.h"
#include "kernels/cuda/runtime.h"

namespace sidewarp::kernels::mma {

// Loads the kernels and allocates a Scratch.
absl::StatusOr<Backend> MakeBackend(const cuda::Gpu& gpu);

}  // namespace sidewarp::kernels::mma

#endif  // SIDEWARP_KERNELS_CUDA_MMA_BACKEND_H_
