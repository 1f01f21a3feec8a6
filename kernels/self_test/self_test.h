// Checks every op of a device against the CPU, and times it. self_check.h is the quick check that
// every start makes.
#ifndef SIDEWARP_KERNELS_SELF_TEST_SELF_TEST_H_
#define SIDEWARP_KERNELS_SELF_TEST_SELF_TEST_H_

#include <ostream>

#include "kernels/device.h"

namespace sidewarp::kernels {

// Writes a line for each case, and returns how many failed. `reference` is a CPU.
int SelfTest(Device& device, Device& reference, std::ostream& out);

}  // namespace sidewarp::kernels

#endif  // SIDEWARP_KERNELS_SELF_TEST_SELF_TEST_H_
