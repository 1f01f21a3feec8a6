// A fixture for tests below the Device of an AMD GPU.
#ifndef SIDEWARP_TESTS_KERNELS_AMD_RUNTIME_HIP_TEST_H_
#define SIDEWARP_TESTS_KERNELS_AMD_RUNTIME_HIP_TEST_H_

#include "kernels/hip/module.h"
#include "tests/support/device_test.h"

namespace sidewarp::kernels::hip {

class HipTest : public testing::DeviceTest {
 protected:
  // That of device().
  Gpu FirstGpu() {
    Gpu gpu;
    while (!device().info().reason.starts_with(kArchitectures.at(gpu.architecture).name)) {
      ++gpu.architecture;
    }
    return gpu;
  }
};

}  // namespace sidewarp::kernels::hip

#endif  // SIDEWARP_TESTS_KERNELS_AMD_RUNTIME_HIP_TEST_H_
