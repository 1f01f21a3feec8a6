// The host's cores as a device.
#ifndef SIDEWARP_KERNELS_CPU_CPU_DEVICE_H_
#define SIDEWARP_KERNELS_CPU_CPU_DEVICE_H_

#include <memory>

#include "kernels/device.h"

namespace sidewarp::kernels::cpu {

// A launch runs on `threads` threads, the launching one among them.
std::unique_ptr<Device> OpenDevice(int threads);

}  // namespace sidewarp::kernels::cpu

#endif  // SIDEWARP_KERNELS_CPU_CPU_DEVICE_H_
