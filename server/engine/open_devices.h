// Turns the --devices flag into open, checked devices, and shares out their memory.
#ifndef SIDEWARP_SERVER_ENGINE_OPEN_DEVICES_H_
#define SIDEWARP_SERVER_ENGINE_OPEN_DEVICES_H_

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/engine/device_pool.h"

namespace sidewarp::server {

// What is left unset is sized from the machine.
struct DeviceOptions {
  std::vector<std::string> devices = {"auto"};
  std::optional<int> cpu_threads;           // For each CPU device.
  std::optional<size_t> host_call_bytes;    // For all devices together.
  std::optional<size_t> device_call_bytes;  // For each GPU device.
  std::optional<size_t> table_bytes;        // For each device.
  std::optional<size_t> kv_bytes;           // Likewise.

  bool automatic() const { return devices.size() == 1 && devices.front() == "auto"; }
};

struct OpenedDevices {
  std::vector<DeviceSetup> devices;
  size_t host_call_bytes = 0;
};

// "auto" takes every GPU that works, or else the CPU. A device that was named must work.
// Logs each device's backend and the reason for it.
absl::StatusOr<OpenedDevices> OpenDevices(const DeviceOptions& options);

}  // namespace sidewarp::server

#endif  // SIDEWARP_SERVER_ENGINE_OPEN_DEVICES_H_
