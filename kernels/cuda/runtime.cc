#include "kernels/cuda/runtime.h"

#include "absl/strings/str_cat.h"

namespace sidewarp::kernels::cuda {

absl::Status ToStatus(cudaError_t error, std::string_view what) {
  if (error == cudaSuccess) return absl::OkStatus();
  cudaGetLastError();  // Or the next launch on this thread would be blamed for it.
  return {error == cudaErrorMemoryAllocation ? absl::StatusCode::kResourceExhausted
                                             : absl::StatusCode::kInternal,
          absl::StrCat(what, ": ", cudaGetErrorString(error))};
}

}  // namespace sidewarp::kernels::cuda
