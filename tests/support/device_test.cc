#include "tests/support/device_test.h"

#include <map>
#include <memory>

#include "absl/base/no_destructor.h"
#include "kernels/open_device.h"
#include "tests/kernels/emulator/device.h"

namespace sidewarp::testing {

void DeviceTest::SetUp() {
  static absl::NoDestructor<std::map<std::string, std::unique_ptr<kernels::Device>>> opened;
  const std::string name = emulated() ? "cpu" : GetParam() == "mma" ? "cuda/mma" : GetParam();
  const kernels::DeviceId id = kernels::DeviceId::Parse(name).value();
  if (id.vendor != kernels::DeviceId::Vendor::kCpu) {
    if (const auto gpus = kernels::FindGpus(); !gpus.ok()) {
      GTEST_SKIP() << "skipped: " << gpus.status().message();
    }
  }
  std::unique_ptr<kernels::Device>& device = (*opened)[GetParam()];
  if (device == nullptr) {
    auto fresh = kernels::OpenDevice(id, /*cpu_threads=*/3);
    ASSERT_TRUE(fresh.ok()) << fresh.status();
    device = *std::move(fresh);
    if (emulated()) device = emulator::MakeDevice(std::move(device));
  }
  device_ = device.get();
}

}  // namespace sidewarp::testing
