#include "server/engine/open_devices.h"

#include <algorithm>
#include <utility>

#include "absl/log/log.h"
#include "kernels/open_device.h"
#include "kernels/self_check.h"
#include "server/base/errors.h"
#include "sidewarp/host_limits.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::server {
namespace {

using kernels::DeviceId;

constexpr size_t kGiB = size_t{1} << 30;
constexpr size_t kKeptGpuBytes = kGiB;  // For plans, kernels' code and the driver.

// Or the server would be ready, and refuse every call.
absl::Status CheckRoom(const kernels::DeviceInfo& info, const DeviceOptions& options) {
  constexpr size_t kLeast = kKeptGpuBytes + kGiB / 16;
  if (info.is_host || options.device_call_bytes || info.free_memory_bytes >= kLeast) {
    return absl::OkStatus();
  }
  return absl::ResourceExhaustedError(
      absl::StrCat("only ", BytesText(info.free_memory_bytes), " of its memory is free; free ",
                   BytesText(kLeast), " or more, or give --device-memory"));
}

absl::StatusOr<DeviceSetup> OpenChecked(const DeviceOptions& options, DeviceId id, std::string name,
                                        int cpu_threads) {
  auto device = kernels::OpenDevice(id, cpu_threads);
  SW_RETURN_IF_ERROR(InContext(name, device.ok() ? kernels::SelfCheck(**device) : device.status()));
  const kernels::DeviceInfo& info = (*device)->info();
  SW_RETURN_IF_ERROR(InContext(name, CheckRoom(info, options)));
  LOG(INFO) << name << ": " << info.model << ", " << info.backend << " backend: " << info.reason;
  return DeviceSetup{.name = std::move(name), .device = *std::move(device)};
}

absl::StatusOr<std::vector<DeviceSetup>> OpenBest(const DeviceOptions& options) {
  std::vector<DeviceSetup> devices;
  const absl::StatusOr<std::vector<DeviceId>> gpus = kernels::FindGpus();
  if (!gpus.ok()) LOG(INFO) << "no GPU to use: " << gpus.status().message();
  for (const DeviceId id : gpus.value_or(std::vector<DeviceId>())) {
    if (auto gpu = OpenChecked(options, id, id.ToString(), 1); gpu.ok()) {
      devices.push_back(*std::move(gpu));
    } else {
      LOG(WARNING) << "passing over " << gpu.status().message();
    }
  }
  if (devices.empty()) {
    SW_ASSIGN_OR_RETURN(devices.emplace_back(),
                        OpenChecked(options, {}, DeviceId().ToString(),
                                    options.cpu_threads.value_or(UsableCores())));
  }
  return devices;
}

absl::StatusOr<std::vector<DeviceSetup>> OpenNamed(const DeviceOptions& options) {
  std::vector<DeviceId> ids;
  int cpus = 0;
  for (const std::string& text : options.devices) {
    absl::StatusOr<DeviceId> id = DeviceId::Parse(text);
    if (!id.ok()) return Invalid("--devices: ", id.status().message(), "; or give auto alone");
    if (id->vendor == DeviceId::Vendor::kCpu) id->ordinal = cpus++;
    ids.push_back(*id);
  }
  if (ids.empty())
    return Invalid("--devices is empty; give auto, cpu or a list like cuda:0,cuda:1");
  const int threads = options.cpu_threads.value_or(std::max(1, UsableCores() / std::max(1, cpus)));
  std::vector<DeviceSetup> devices;
  for (auto id = ids.begin(); id != ids.end(); ++id) {
    std::string name = id->ToString();
    if (const auto earlier = std::count(ids.begin(), id, *id); earlier > 0) {
      absl::StrAppend(&name, ".", earlier);
    }
    SW_ASSIGN_OR_RETURN(devices.emplace_back(),
                        OpenChecked(options, *id, std::move(name), threads));
  }
  return devices;
}

void ShareOutMemory(const DeviceOptions& options, OpenedDevices& opened) {
  const bool any_gpu = std::ranges::any_of(
      opened.devices, [](const DeviceSetup& setup) { return !setup.device->info().is_host; });
  // For a GPU it is pinned, and so taken for good. For the CPU it takes room only as it is used.
  opened.host_call_bytes =
      options.host_call_bytes.value_or(any_gpu ? std::min(6 * kGiB, UsableHostMemory() / 4)
                                               : std::min(16 * kGiB, UsableHostMemory() / 3));

  for (DeviceSetup& setup : opened.devices) {
    const kernels::DeviceInfo& info = setup.device->info();
    const size_t sharers = std::ranges::count(
        opened.devices, info.uuid, [](const auto& other) { return other.device->info().uuid; });
    const size_t kept = info.is_host ? opened.host_call_bytes : kKeptGpuBytes;
    const size_t share = (std::max(info.free_memory_bytes, kept) - kept) / sharers;
    if (!info.is_host) {
      setup.call_bytes = options.device_call_bytes.value_or(std::min(6 * kGiB, share / 4));
    }
    const auto left_after = [share](size_t taken) { return std::max(share, taken) - taken; };
    setup.kv_bytes = options.kv_bytes.value_or(
        std::min(share / 4, left_after(setup.call_bytes + options.table_bytes.value_or(0))));
    setup.table_bytes = options.table_bytes.value_or(left_after(setup.call_bytes + setup.kv_bytes));
  }
}

}  // namespace

absl::StatusOr<OpenedDevices> OpenDevices(const DeviceOptions& options) {
  OpenedDevices opened;
  SW_ASSIGN_OR_RETURN(opened.devices, options.automatic() ? OpenBest(options) : OpenNamed(options));
  ShareOutMemory(options, opened);
  return opened;
}

}  // namespace sidewarp::server
