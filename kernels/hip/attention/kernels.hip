// The entry points of attention.
#include "kernels/hip/attention/append.h"
#include "kernels/hip/attention/general.h"
#include "kernels/hip/attention/prompt.h"
#include "kernels/hip/attention/variants.h"

namespace sidewarp::kernels::hip {

#define SW_DEFINE_PROMPT(name, type, dim) \
  SW_HIP_KERNEL(name, kPingPongThreads, (AttendPrompt<DType::type, dim>));
SW_HIP_PROMPT_KERNELS(SW_DEFINE_PROMPT)

// A second wave on a SIMD computes while the first waits. The widest rows leave no room for one.
#define SW_DEFINE_GENERAL(name, stored, type, dim)                                             \
  SW_HIP_KERNEL_WITH_OCCUPANCY(name, kBlockThreads, SizeOf(DType::type) * (dim) > 512 ? 1 : 2, \
                               (AttendGeneral<DType::stored, DType::type, dim>));
SW_HIP_GENERAL_KERNELS(SW_DEFINE_GENERAL)

SW_HIP_KERNEL(append_tokens, kBlockThreads, AppendTokens);
SW_HIP_KERNEL(merge_splits, kBlockThreads, MergeSplits);

}  // namespace sidewarp::kernels::hip
