// Attention on the CPU, over tensors and over pages.
#ifndef SIDEWARP_KERNELS_CPU_ATTENTION_ATTENTION_H_
#define SIDEWARP_KERNELS_CPU_ATTENTION_ATTENTION_H_

#include <memory>

#include "kernels/attention.h"
#include "kernels/cpu/thread_pool.h"
#include "kernels/paged_attention.h"

namespace sidewarp::kernels::cpu {

std::unique_ptr<AttentionKernel> MakeAttention(ThreadPool& pool);
std::unique_ptr<PagedAttentionKernel> MakePagedAttention(ThreadPool& pool);

}  // namespace sidewarp::kernels::cpu

#endif  // SIDEWARP_KERNELS_CPU_ATTENTION_ATTENTION_H_
