// A device whose attention kernels are the mma.sync ones, run by the emulator.
#ifndef SIDEWARP_TESTS_KERNELS_EMULATOR_DEVICE_H_
#define SIDEWARP_TESTS_KERNELS_EMULATOR_DEVICE_H_
#include <memory>

#include "kernels/device.h"

namespace sidewarp::testing::emulator {

// Memory, streams and lookups are those of `cpu`.
std::unique_ptr<kernels::Device> MakeDevice(std::unique_ptr<kernels::Device> cpu);

}  // namespace sidewarp::testing::emulator

#endif  // SIDEWARP_TESTS_KERNELS_EMULATOR_DEVICE_H_
