// Proves a device's kernels before they serve anyone.
#ifndef SIDEWARP_KERNELS_SELF_CHECK_H_
#define SIDEWARP_KERNELS_SELF_CHECK_H_

#include "absl/status/status.h"
#include "kernels/device.h"

namespace sidewarp::kernels {

// Launches each op that the device has on a small problem whose answer is known.
absl::Status SelfCheck(Device& device);

}  // namespace sidewarp::kernels

#endif  // SIDEWARP_KERNELS_SELF_CHECK_H_
