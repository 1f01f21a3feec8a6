#include "kernels/open_device.h"

#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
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

namespace sidewarp::kernels {
namespace {

constexpr std::string_view kForceMma = "/mma";

}  // namespace

absl::StatusOr<DeviceId> DeviceId::Parse(std::string_view text) {
  std::string_view name = text;
  const bool force_mma = name.starts_with("cuda") && absl::ConsumeSuffix(&name, kForceMma);
  const std::pair<std::string_view, std::string_view> parts =
      absl::StrSplit(name, absl::MaxSplits(':', 1));
  if (parts.first == "hip") {
    return absl::InvalidArgumentError(
        absl::StrCat("device \"", text, "\": Sidewarp has no backend for AMD GPUs yet"));
  }
  DeviceId id = {.vendor = parts.first == "cuda" ? Vendor::kCuda : Vendor::kCpu,
                 .force_mma = force_mma};
  const bool ordinal_ok =
      name == parts.first || (absl::SimpleAtoi(parts.second, &id.ordinal) && id.ordinal >= 0);
  if ((parts.first != "cuda" && parts.first != "cpu") || !ordinal_ok) {
    return absl::InvalidArgumentError(
        absl::StrCat("device \"", text, "\" must be written like cpu, cuda:0 or cuda:0/mma"));
  }
  return id;
}

std::string DeviceId::ToString() const {
  return absl::StrCat(vendor == Vendor::kCuda ? "cuda:" : "cpu:", ordinal,
                      force_mma ? kForceMma : "");
}

absl::StatusOr<std::vector<DeviceId>> FindGpus() {
  SW_ASSIGN_OR_RETURN(const int count, cuda::CountDevices());
  if (count == 0) return absl::NotFoundError("the NVIDIA driver shows no GPU");
  std::vector<DeviceId> gpus(count);
  for (int i = 0; i < count; ++i) gpus[i] = {.vendor = DeviceId::Vendor::kCuda, .ordinal = i};
  return gpus;
}

absl::StatusOr<std::unique_ptr<Device>> OpenDevice(DeviceId id, int cpu_threads) {
  if (id.vendor == DeviceId::Vendor::kCuda) return cuda::OpenDevice(id.ordinal, id.force_mma);
  return cpu::OpenDevice(cpu_threads);
}

}  // namespace sidewarp::kernels
