// What the Hopper kernel can do.
#ifndef SIDEWARP_KERNELS_CUDA_HOPPER_LIMITS_H_
#define SIDEWARP_KERNELS_CUDA_HOPPER_LIMITS_H_

#include "absl/status/status.h"
#include "kernels/attention.h"

namespace sidewarp::kernels::cuda::hopper {

// As Kernel::Check.
absl::Status CheckLimits(const AttentionProblem& problem);

}  // namespace sidewarp::kernels::cuda::hopper

#endif  // SIDEWARP_KERNELS_CUDA_HOPPER_LIMITS_H_
