// The kernels of kernels/wave/update, on NVIDIA GPUs.
#ifndef SIDEWARP_KERNELS_CUDA_UPDATE_UPDATE_H_
#define SIDEWARP_KERNELS_CUDA_UPDATE_UPDATE_H_

#include "absl/status/statusor.h"
#include "kernels/cuda/runtime.h"
#include "kernels/wave/update/planner.h"

namespace sidewarp::kernels::cuda {

absl::StatusOr<wave::update::Backend> MakeUpdateBackend(const Gpu& gpu);

}  // namespace sidewarp::kernels::cuda

#endif  // SIDEWARP_KERNELS_CUDA_UPDATE_UPDATE_H_
