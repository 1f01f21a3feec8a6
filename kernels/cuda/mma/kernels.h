// The host halves of the two ops that the mma.sync kernel serves.
#ifndef SIDEWARP_KERNELS_CUDA_MMA_KERNELS_H_
#define SIDEWARP_KERNELS_CUDA_MMA_KERNELS_H_
#include <memory>

#include "kernels/attention.h"
#include "kernels/cuda/mma/planner.h"
#include "kernels/paged_attention.h"

namespace sidewarp::kernels::mma {

std::unique_ptr<AttentionKernel> MakeAttention(Backend backend);
std::unique_ptr<PagedAttentionKernel> MakePagedAttention(Backend backend);

}  // namespace sidewarp::kernels::mma

#endif  // SIDEWARP_KERNELS_CUDA_MMA_KERNELS_H_
