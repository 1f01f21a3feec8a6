#include "tests/support/device_test.h"

#include <cstdlib>
#include <filesystem>
#include <map>
#include <memory>

#include "absl/base/no_destructor.h"
#include "kernels/open_device.h"
#include "tests/kernels/emulator/device.h"

namespace sidewarp::testing {
namespace {

// A process loads one HIP runtime, so the stand-in is for machines without a card.
absl::Status ChooseHipRuntime(bool stand_in) {
  const bool has_card = std::getenv("SIDEWARP_TEST_AMD_GPU") != nullptr;  // `./dev test` sets it.
  if (stand_in && has_card) return absl::NotFoundError("this machine has a real AMD GPU");
  if (!stand_in && !has_card)
    return absl::NotFoundError("SIDEWARP_TEST_AMD_GPU does not say that there is a card");
  if (stand_in) {
    const auto programs = std::filesystem::read_symlink("/proc/self/exe").parent_path();
    setenv("SIDEWARP_HIP_LIBRARY", (programs / "../../lib/libhip_stand_in.so").c_str(), 1);
  }
  return absl::OkStatus();
}

}  // namespace

void DeviceTest::SetUp() {
  using Vendor = kernels::DeviceId::Vendor;
  static absl::NoDestructor<std::map<std::string, std::unique_ptr<kernels::Device>>> opened;
  const bool stand_in = GetParam() == "hip_emulated";
  std::string name = GetParam();
  if (emulated()) name = "cpu";
  if (stand_in) name = "hip";
  if (name == "mma") name = "cuda/mma";
  const kernels::DeviceId id = kernels::DeviceId::Parse(name).value();
  absl::Status present = id.vendor == Vendor::kHip ? ChooseHipRuntime(stand_in) : absl::OkStatus();
  // A stand-in that was built and does not load is a failure.
  if (id.vendor != Vendor::kCpu && !(stand_in && SIDEWARP_HAS_STAND_IN) && present.ok()) {
    present = kernels::CountGpus(id.vendor).status();
  }
  if (!present.ok()) GTEST_SKIP() << "skipped: " << present.message();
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
