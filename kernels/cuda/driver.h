// Finds functions of the driver, which the server does not link to.
#ifndef SIDEWARP_KERNELS_CUDA_DRIVER_H_
#define SIDEWARP_KERNELS_CUDA_DRIVER_H_

#include <cuda.h>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "kernels/cuda/runtime.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::kernels::cuda {

// As CUDA 12.0 declares it.
template <class Function>
absl::StatusOr<Function*> FindDriverFunction(const char* name) {
  void* function = nullptr;
  SW_RETURN_IF_ERROR(
      ToStatus(cudaGetDriverEntryPointByVersion(name, &function, 12000, cudaEnableDefault),
               absl::StrCat("looking for ", name)));
  if (function == nullptr) return absl::NotFoundError(absl::StrCat("the driver lacks ", name));
  return reinterpret_cast<Function*>(function);
}

}  // namespace sidewarp::kernels::cuda

#endif  // SIDEWARP_KERNELS_CUDA_DRIVER_H_
