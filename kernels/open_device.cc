#include "kernels/open_device.h"

#include <algorithm>
#include <array>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "kernels/cpu/cpu_device.h"
#include "sidewarp/status_macros.h"

#ifdef SIDEWARP_CUDA
#include "kernels/cuda/cuda_device.h"
#else
namespace sidewarp::kernels::cuda {
namespace {

absl::StatusOr<int> CountDevices() {
  return absl::NotFoundError("this build has no CUDA backend; `./dev build --all` makes one");
}
absl::StatusOr<std::unique_ptr<Device>> OpenDevice(int, bool) { return CountDevices().status(); }

}  // namespace
}  // namespace sidewarp::kernels::cuda
#endif

#ifdef SIDEWARP_HIP
#include "kernels/hip/hip_device.h"
#else
namespace sidewarp::kernels::hip {
namespace {

absl::StatusOr<int> CountDevices() {
  return absl::NotFoundError("this build has no AMD backend; `./dev build --all` makes one");
}
absl::StatusOr<std::unique_ptr<Device>> OpenDevice(int) { return CountDevices().status(); }

}  // namespace
}  // namespace sidewarp::kernels::hip
#endif

namespace sidewarp::kernels {
namespace {

constexpr std::string_view kForceMma = "/mma";
constexpr std::array<std::string_view, 3> kVendorNames = {"cpu", "cuda", "hip"};  // By Vendor.

}  // namespace

absl::StatusOr<DeviceId> DeviceId::Parse(std::string_view text) {
  std::string_view name = text;
  const bool force_mma = name.starts_with("cuda") && absl::ConsumeSuffix(&name, kForceMma);
  const std::pair<std::string_view, std::string_view> parts =
      absl::StrSplit(name, absl::MaxSplits(':', 1));
  const auto vendor = std::ranges::find(kVendorNames, parts.first);
  DeviceId id = {.force_mma = force_mma};
  const bool ordinal_ok =
      name == parts.first || (absl::SimpleAtoi(parts.second, &id.ordinal) && id.ordinal >= 0);
  if (vendor == kVendorNames.end() || !ordinal_ok) {
    return absl::InvalidArgumentError(absl::StrCat(
        "device \"", text, "\" must be written like cpu, cuda:0, cuda:0/mma or hip:0"));
  }
  id.vendor = static_cast<Vendor>(vendor - kVendorNames.begin());
  return id;
}

std::string DeviceId::ToString() const {
  return absl::StrCat(kVendorNames[static_cast<int>(vendor)], ":", ordinal,
                      force_mma ? kForceMma : "");
}

absl::StatusOr<int> CountGpus(DeviceId::Vendor vendor) {
  if (vendor == DeviceId::Vendor::kHip) return hip::CountDevices();
  SW_ASSIGN_OR_RETURN(const int count, cuda::CountDevices());
  if (count == 0) return absl::NotFoundError("the NVIDIA driver shows no GPU");
  return count;
}

absl::StatusOr<std::vector<DeviceId>> FindGpus() {
  std::vector<DeviceId> gpus;
  std::vector<std::string> reasons;
  for (const DeviceId::Vendor vendor : {DeviceId::Vendor::kCuda, DeviceId::Vendor::kHip}) {
    const absl::StatusOr<int> count = CountGpus(vendor);
    if (!count.ok()) reasons.emplace_back(count.status().message());
    for (int i = 0; i < count.value_or(0); ++i) gpus.push_back({.vendor = vendor, .ordinal = i});
  }
  if (gpus.empty()) return absl::NotFoundError(absl::StrJoin(reasons, ", and "));
  return gpus;
}

absl::StatusOr<std::unique_ptr<Device>> OpenDevice(DeviceId id, int cpu_threads) {
  if (id.vendor == DeviceId::Vendor::kCuda) return cuda::OpenDevice(id.ordinal, id.force_mma);
  if (id.vendor == DeviceId::Vendor::kHip) return hip::OpenDevice(id.ordinal);
  return cpu::OpenDevice(cpu_threads);
}

}  // namespace sidewarp::kernels
