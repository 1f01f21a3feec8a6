// The embedding kernels of kernels/wave, on an AMD GPU.
#ifndef SIDEWARP_KERNELS_HIP_EMBEDDING_BACKENDS_H_
#define SIDEWARP_KERNELS_HIP_EMBEDDING_BACKENDS_H_

#include <memory>

#include "absl/status/statusor.h"
#include "kernels/hip/gpu.h"
#include "kernels/lookup.h"
#include "kernels/wave/update/planner.h"

namespace sidewarp::kernels::hip {

absl::StatusOr<std::unique_ptr<LookupKernel>> MakeLookup(const Gpu& gpu);
absl::StatusOr<wave::update::Backend> MakeUpdateBackend(const Gpu& gpu);

}  // namespace sidewarp::kernels::hip

#endif  // SIDEWARP_KERNELS_HIP_EMBEDDING_BACKENDS_H_
