// What the Hopper kernel takes: what it can do, and does better than the mma.sync kernel.
#ifndef SIDEWARP_KERNELS_CUDA_HOPPER_LIMITS_H_
#define SIDEWARP_KERNELS_CUDA_HOPPER_LIMITS_H_

#include <cstdint>

#include "absl/status/status.h"
#include "kernels/attention.h"
#include "kernels/paged_attention.h"

namespace sidewarp::kernels::cuda::hopper {

// A float8 problem needs a sequence with this many queries. Shorter ones have little time to save,
// and the other kernel's scores have all of float32's bits.
inline constexpr int64_t kMinFloat8Queries = 256;

// As Kernel::Check. Slices of a problem must get its bits, so the answer does not depend on a
// plain problem's batch and heads, short of their bounds, nor on a paged one's range of KV heads.
absl::Status CheckLimits(const AttentionProblem& problem);
absl::Status CheckLimits(const PagedAttentionProblem& problem);

}  // namespace sidewarp::kernels::cuda::hopper

#endif  // SIDEWARP_KERNELS_CUDA_HOPPER_LIMITS_H_
