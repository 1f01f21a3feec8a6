// AMD GPUs as devices.
#ifndef SIDEWARP_KERNELS_HIP_HIP_DEVICE_H_
#define SIDEWARP_KERNELS_HIP_HIP_DEVICE_H_

#include <memory>

#include "absl/status/statusor.h"
#include "kernels/device.h"

namespace sidewarp::kernels::hip {

// An error says why there are none, such as a missing runtime.
absl::StatusOr<int> CountDevices();

// Picks the kernels by the GPU's architecture.
absl::StatusOr<std::unique_ptr<Device>> OpenDevice(int ordinal);

}  // namespace sidewarp::kernels::hip

#endif  // SIDEWARP_KERNELS_HIP_HIP_DEVICE_H_
