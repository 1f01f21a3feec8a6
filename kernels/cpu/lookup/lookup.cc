#include "kernels/cpu/lookup/lookup.h"

#include "kernels/missing_kernel.h"

namespace sidewarp::kernels::cpu {

std::unique_ptr<LookupKernel> MakeLookup(hwy::ThreadPool&) {
  return std::make_unique<MissingKernel<LookupProblem>>("this backend has no lookup kernel");
}

}  // namespace sidewarp::kernels::cpu
