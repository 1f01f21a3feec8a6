// Copies a launch's plan to the GPU with a kernel. The copy engine is microseconds slower, and
// would first finish any upload of tensors that it has begun, while the whole stream waits.
#ifndef SIDEWARP_KERNELS_CUDA_PLAN_UPLOAD_H_
#define SIDEWARP_KERNELS_CUDA_PLAN_UPLOAD_H_

#include <cstddef>

#include "absl/status/status.h"
#include "kernels/stream.h"

namespace sidewarp::kernels::cuda {

// Loads the kernel on the current GPU, which the first upload would otherwise wait for.
absl::Status LoadPlanUpload();

// From Hopper on, the next launch may ask to start before this one has ended.
// REQUIRES: the stream's GPU is current; `from` is registered host memory; `bytes` is above 0; both
// sides are aligned to 16 bytes and have room up to the next multiple of that.
absl::Status UploadPlan(std::byte* to, const std::byte* from, size_t bytes, Stream& stream);

}  // namespace sidewarp::kernels::cuda

#endif  // SIDEWARP_KERNELS_CUDA_PLAN_UPLOAD_H_
