// Finds and opens devices of every vendor that this build has.
#ifndef SIDEWARP_KERNELS_OPEN_DEVICE_H_
#define SIDEWARP_KERNELS_OPEN_DEVICE_H_

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/device.h"

namespace sidewarp::kernels {

struct DeviceId {
  enum class Vendor { kCpu, kCuda, kHip };

  Vendor vendor = Vendor::kCpu;
  int ordinal = 0;
  bool force_mma = false;  // Use the kernels of every NVIDIA GPU, even where there are faster ones.

  // Reads "cpu", "cpu:1", "cuda", "cuda:1", "cuda:1/mma", "hip" or "hip:1".
  static absl::StatusOr<DeviceId> Parse(std::string_view text);
  std::string ToString() const;

  bool operator==(const DeviceId&) const = default;
};

// Neither gives 0 or an empty list: an error says why there is no GPU. REQUIRES: vendor != kCpu.
absl::StatusOr<int> CountGpus(DeviceId::Vendor vendor);
absl::StatusOr<std::vector<DeviceId>> FindGpus();

absl::StatusOr<std::unique_ptr<Device>> OpenDevice(DeviceId id, int cpu_threads);

}  // namespace sidewarp::kernels

#endif  // SIDEWARP_KERNELS_OPEN_DEVICE_H_
