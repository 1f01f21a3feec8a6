// Attention on Hopper's tensor cores.
#ifndef SIDEWARP_KERNELS_CUDA_HOPPER_ATTENTION_H_
#define SIDEWARP_KERNELS_CUDA_HOPPER_ATTENTION_H_

#include <memory>

#include "absl/status/statusor.h"
#include "kernels/attention.h"
#include "kernels/cuda/runtime.h"
#include "kernels/paged_attention.h"

namespace sidewarp::kernels::cuda {

absl::StatusOr<std::unique_ptr<AttentionKernel>> MakeHopperAttention(const Gpu& gpu);

// For long steps. It leaves their append to `appender`, which must outlive its launches.
absl::StatusOr<std::unique_ptr<PagedAttentionKernel>> MakeHopperPagedAttention(
    const Gpu& gpu, PagedAttentionKernel& appender);

}  // namespace sidewarp::kernels::cuda

#endif  // SIDEWARP_KERNELS_CUDA_HOPPER_ATTENTION_H_
