// NVIDIA GPUs as devices.
#ifndef SIDEWARP_KERNELS_CUDA_CUDA_DEVICE_H_
#define SIDEWARP_KERNELS_CUDA_CUDA_DEVICE_H_

#include <memory>

#include "absl/status/statusor.h"
#include "kernels/device.h"

namespace sidewarp::kernels::cuda {

// An error says why there are none, such as a missing driver.
absl::StatusOr<int> CountDevices();

// Picks the backend from the GPU's architecture, unless `force_mma`.
absl::StatusOr<std::unique_ptr<Device>> OpenDevice(int ordinal, bool force_mma);

}  // namespace sidewarp::kernels::cuda

#endif  // SIDEWARP_KERNELS_CUDA_CUDA_DEVICE_H_
