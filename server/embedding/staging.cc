#include "server/embedding/staging.h"

#include <algorithm>

#include "sidewarp/status_macros.h"

namespace sidewarp::server::embedding {
namespace {

constexpr size_t kStagedBytes = size_t{256} << 10;  // 5 microseconds of PCIe 5.

}  // namespace

absl::StatusOr<Staging> Staging::Create(kernels::Device& device) {
  Staging staging;
  staging.device_ = &device;
  SW_ASSIGN_OR_RETURN(staging.stream_, device.CreateStream());
  SW_RETURN_IF_ERROR(staging.Pinned(kStagedBytes).status());
  return staging;
}

absl::StatusOr<std::byte*> Staging::Pinned(size_t bytes) {
  if (bytes > memory_.size()) {
    registration_ = {};
    SW_ASSIGN_OR_RETURN(memory_, kernels::MapHostMemory(bytes));
    SW_ASSIGN_OR_RETURN(registration_, device_->RegisterHostMemory(memory_.data(), bytes));
  }
  return memory_.data();
}

absl::Status Staging::CopyAndWait(std::byte* to, const std::byte* from, size_t bytes) {
  SW_RETURN_IF_ERROR(stream_->Copy(to, from, bytes));
  return stream_->Synchronize();
}

absl::Status Staging::Upload(std::byte* to, std::span<const std::byte> bytes) {
  if (device_->info().is_host) return CopyAndWait(to, bytes.data(), bytes.size());
  for (size_t done = 0; done < bytes.size(); done += kStagedBytes) {
    const size_t size = std::min(kStagedBytes, bytes.size() - done);
    std::copy_n(&bytes[done], size, memory_.data());
    SW_RETURN_IF_ERROR(CopyAndWait(to + done, memory_.data(), size));
  }
  return absl::OkStatus();
}

absl::Status Staging::Fill(std::span<std::byte> to, std::byte value) {
  std::fill_n(memory_.data(), std::min(kStagedBytes, to.size()), value);
  for (size_t done = 0; done < to.size(); done += kStagedBytes) {
    SW_RETURN_IF_ERROR(
        CopyAndWait(&to[done], memory_.data(), std::min(kStagedBytes, to.size() - done)));
  }
  return absl::OkStatus();
}

absl::Status Staging::Download(const std::byte* from, std::span<std::byte> into) {
  if (device_->info().is_host) return CopyAndWait(into.data(), from, into.size());
  for (size_t done = 0; done < into.size(); done += kStagedBytes) {
    const size_t size = std::min(kStagedBytes, into.size() - done);
    SW_RETURN_IF_ERROR(CopyAndWait(memory_.data(), from + done, size));
    std::copy_n(memory_.data(), size, &into[done]);
  }
  return absl::OkStatus();
}

}  // namespace sidewarp::server::embedding
