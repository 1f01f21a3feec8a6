#include "kernels/cuda/lookup/lookup.h"

#include "kernels/missing_kernel.h"

namespace sidewarp::kernels::cuda {

absl::StatusOr<std::unique_ptr<LookupKernel>> MakeLookup(const Gpu&) {
  return std::make_unique<MissingKernel<LookupProblem>>("this backend has no lookup kernel");
}

}  // namespace sidewarp::kernels::cuda
