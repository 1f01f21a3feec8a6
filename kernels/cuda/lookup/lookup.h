// Embedding lookups on NVIDIA GPUs.
#ifndef SIDEWARP_KERNELS_CUDA_LOOKUP_LOOKUP_H_
#define SIDEWARP_KERNELS_CUDA_LOOKUP_LOOKUP_H_

#include <memory>

#include "absl/status/statusor.h"
#include "kernels/cuda/runtime.h"
#include "kernels/lookup.h"

namespace sidewarp::kernels::cuda {

absl::StatusOr<std::unique_ptr<LookupKernel>> MakeLookup(const Gpu& gpu);

}  // namespace sidewarp::kernels::cuda

#endif  // SIDEWARP_KERNELS_CUDA_LOOKUP_LOOKUP_H_
