#include "kernels/cpu/attention/attention.h"

#include "kernels/missing_kernel.h"

namespace sidewarp::kernels::cpu {

std::unique_ptr<AttentionKernel> MakeAttention(hwy::ThreadPool&) {
  return std::make_unique<MissingKernel<AttentionProblem>>("this backend has no attention kernel");
}

}  // namespace sidewarp::kernels::cpu
