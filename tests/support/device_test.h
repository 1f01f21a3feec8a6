// A fixture that runs a test on every kind of device.
#ifndef SIDEWARP_TESTS_SUPPORT_DEVICE_TEST_H_
#define SIDEWARP_TESTS_SUPPORT_DEVICE_TEST_H_

#include <string>

#include "gtest/gtest.h"
#include "kernels/device.h"

namespace sidewarp::testing {

// Skips the test, saying why, where its device is absent.
class DeviceTest : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override;

  // Shared by all tests of the process, since opening a GPU is slow.
  kernels::Device& device() { return *device_; }
  // Whether it is the mma.sync kernel on the host, which is slow.
  bool emulated() const { return GetParam() == "emulated"; }
  // Whether it is that, or the AMD backend on a stand-in for its runtime, which is as slow.
  bool slow() const { return GetParam().ends_with("emulated"); }

 private:
  kernels::Device* device_ = nullptr;
};

#define SW_INSTANTIATE_ON(suite, ...)                                      \
  INSTANTIATE_TEST_SUITE_P(Devices, suite, ::testing::Values(__VA_ARGS__), \
                           [](const auto& test) { return test.param; })

#define SW_INSTANTIATE_ON_DEVICES(suite) SW_INSTANTIATE_ON(suite, "cpu", "cuda", "hip")

// For attention. "mma" is the GPU forced onto the mma.sync kernel.
#define SW_INSTANTIATE_ON_BACKENDS(suite) SW_INSTANTIATE_ON(suite, "cpu", "cuda", "mma", "hip")
#define SW_INSTANTIATE_ON_DEVICES_AND_EMULATOR(suite) \
  SW_INSTANTIATE_ON(suite, "cpu", "cuda", "mma", "emulated", "hip", "hip_emulated")

// For a suite that NVIDIA's emulator cannot run.
#define SW_INSTANTIATE_ON_AMD_EMULATOR(suite)                             \
  INSTANTIATE_TEST_SUITE_P(Amd, suite, ::testing::Values("hip_emulated"), \
                           [](const auto& test) { return test.param; })

}  // namespace sidewarp::testing

#endif  // SIDEWARP_TESTS_SUPPORT_DEVICE_TEST_H_
