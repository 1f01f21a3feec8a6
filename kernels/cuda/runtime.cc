#include "kernels/cuda/runtime.h"

#include "absl/strings/str_cat.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::kernels::cuda {

absl::Status ToStatus(cudaError_t error, std::string_view what) {
  if (error == cudaSuccess) return absl::OkStatus();
  cudaGetLastError();  // Or the next launch on this thread would be blamed for it.
  return {error == cudaErrorMemoryAllocation ? absl::StatusCode::kResourceExhausted
                                             : absl::StatusCode::kInternal,
          absl::StrCat(what, ": ", cudaGetErrorString(error))};
}

absl::StatusOr<Allocation> Gpu::Allocate(size_t bytes) const {
  SW_RETURN_IF_ERROR(MakeCurrent());
  void* data = nullptr;
  SW_RETURN_IF_ERROR(
      ToStatus(cudaMalloc(&data, bytes), absl::StrCat("allocating ", bytes, " bytes on the GPU")));
  return Allocation(data, bytes, [gpu = *this, data] {
    if (gpu.MakeCurrent().ok()) ToStatus(cudaFree(data), "cudaFree").IgnoreError();
  });
}

absl::StatusOr<Allocation> Gpu::AllocateFilled(size_t bytes, const void* contents) const {
  constexpr char kWhat[] = "filling new memory on the GPU";
  SW_ASSIGN_OR_RETURN(Allocation memory, Allocate(bytes));
  SW_RETURN_IF_ERROR(ToStatus(contents != nullptr
                                  ? cudaMemcpy(memory.data(), contents, bytes, cudaMemcpyDefault)
                                  : cudaMemset(memory.data(), 0, bytes),
                              kWhat));
  // The bytes may still be on their way, and the launches' streams would not wait for them.
  SW_RETURN_IF_ERROR(ToStatus(cudaStreamSynchronize(nullptr), kWhat));
  return memory;
}

}  // namespace sidewarp::kernels::cuda
