#include "kernels/cuda/plan_upload.h"
#include "kernels/cuda/runtime.h"

namespace sidewarp::kernels::cuda {
namespace {

constexpr size_t kUploadThreads = 256;

__global__ void __launch_bounds__(kUploadThreads)
    UploadKernel(uint4* to, const uint4* from, size_t count) {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
  const size_t at = blockIdx.x * kUploadThreads + threadIdx.x;
  if (at < count) to[at] = from[at];
}

}  // namespace

absl::Status LoadPlanUpload() {
  cudaFuncAttributes unused{};
  return ToStatus(cudaFuncGetAttributes(&unused, UploadKernel), "loading the upload of plans");
}

absl::Status UploadPlan(std::byte* to, const std::byte* from, size_t bytes, Stream& stream) {
  size_t count = (bytes + sizeof(uint4) - 1) / sizeof(uint4);
  const size_t blocks = (count + kUploadThreads - 1) / kUploadThreads;
  void* parameters[] = {static_cast<void*>(&to), static_cast<void*>(&from), &count};
  return ToStatus(
      cudaLaunchKernel(UploadKernel, blocks, kUploadThreads, parameters, 0, Native(stream)),
      "uploading a plan");
}

}  // namespace sidewarp::kernels::cuda
