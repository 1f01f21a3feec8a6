// Attention and KV caches on AMD's matrix cores.
#ifndef SIDEWARP_KERNELS_HIP_ATTENTION_ATTENTION_H_
#define SIDEWARP_KERNELS_HIP_ATTENTION_ATTENTION_H_
#include <cstddef>
#include <memory>
#include <span>

#include "kernels/attention.h"
#include "kernels/hip/launcher.h"
#include "kernels/paged_attention.h"

namespace sidewarp::kernels::hip {

// With less, more launches are cut in two. No bit changes.
inline constexpr size_t kAttentionScratchBytes = size_t{64} << 20;

// `launcher` has the kernels of kernels.hip, and `scratch` is device memory for the result alone.
// Both must outlive it.
std::unique_ptr<AttentionKernel> MakeAttention(Launcher& launcher, std::span<std::byte> scratch);
std::unique_ptr<PagedAttentionKernel> MakePagedAttention(Launcher& launcher,
                                                         std::span<std::byte> scratch);

}  // namespace sidewarp::kernels::hip

#endif  // SIDEWARP_KERNELS_HIP_ATTENTION_ATTENTION_H_
