// Attention on Hopper's tensor cores.
#ifndef SIDEWARP_KERNELS_CUDA_HOPPER_ATTENTION_H_
#define SIDEWARP_KERNELS_CUDA_HOPPER_ATTENTION_H_

#include <memory>

#include "absl/status/statusor.h"
#include "kernels/attention.h"
#include "kernels/cuda/runtime.h"

namespace sidewarp::kernels::cuda {

absl::StatusOr<std::unique_ptr<AttentionKernel>> MakeHopperAttention(const Gpu& gpu);

}  // namespace sidewarp::kernels::cuda

#endif  // SIDEWARP_KERNELS_CUDA_HOPPER_ATTENTION_H_
