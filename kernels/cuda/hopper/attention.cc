#include "kernels/cuda/hopper/attention.h"

#include "kernels/missing_kernel.h"

namespace sidewarp::kernels::cuda {

absl::StatusOr<std::unique_ptr<AttentionKernel>> MakeHopperAttention(const Gpu&) {
  return std::make_unique<MissingKernel<AttentionProblem>>("this backend has no attention kernel");
}

}  // namespace sidewarp::kernels::cuda
