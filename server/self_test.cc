#include "server/self_test.h"

#include <iostream>

#include "kernels/open_device.h"
#include "kernels/self_test/self_test.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::server {
namespace {

std::vector<std::string> DevicesToTest(const DeviceOptions& options) {
  if (!options.automatic()) return options.devices;
  const auto gpus = kernels::FindGpus();
  if (!gpus.ok()) {
    std::cout << "No GPU to test: " << gpus.status().message() << '\n';
    return {"cpu"};
  }
  std::vector<std::string> names;
  for (const kernels::DeviceId gpu : *gpus) names.push_back(gpu.ToString());
  return names;
}

// Returns how many of its cases failed.
absl::StatusOr<int> TestDevice(DeviceOptions options, const std::string& name) {
  options.devices = {name};
  SW_ASSIGN_OR_RETURN(const OpenedDevices opened, OpenDevices(options));
  SW_ASSIGN_OR_RETURN(const auto reference, kernels::OpenDevice({}, /*cpu_threads=*/1));
  const DeviceSetup& tested = opened.devices.front();
  const kernels::DeviceInfo& info = tested.device->info();
  std::cout << tested.name << ": " << info.model << ", " << info.backend << " backend\n";
  return kernels::SelfTest(*tested.device, *reference, std::cout);
}

}  // namespace

int RunSelfTest(const DeviceOptions& options) {
  int failures = 0;
  for (const std::string& name : DevicesToTest(options)) {
    const absl::StatusOr<int> failed = TestDevice(options, name);
    if (!failed.ok()) std::cout << "FAILED: " << failed.status().message() << '\n';
    failures += failed.value_or(1);
  }
  if (failures == 0) {
    std::cout << "The self-test passed.\n";
    return 0;
  }
  std::cout << "The self-test found " << failures << " failure(s).\n";
  return 1;
}

}  // namespace sidewarp::server
