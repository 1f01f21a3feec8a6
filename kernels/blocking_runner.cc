#include "kernels/blocking_runner.h"

#include <algorithm>

namespace sidewarp::kernels {

absl::StatusOr<BlockingRunner> BlockingRunner::Create(Device& device) {
  BlockingRunner runner(device);
  SW_ASSIGN_OR_RETURN(runner.stream_, device.CreateStream());
  SW_ASSIGN_OR_RETURN(runner.plan_, PlanBuffer::Create(device));
  return runner;
}

absl::StatusOr<std::byte*> BlockingRunner::Upload(std::span<const std::byte> bytes) {
  SW_ASSIGN_OR_RETURN(memory_.emplace_back(), device_->Allocate(std::max<size_t>(bytes.size(), 1)));
  SW_RETURN_IF_ERROR(stream_->Copy(memory_.back().data(), bytes.data(), bytes.size()));
  SW_RETURN_IF_ERROR(stream_->Synchronize());
  return memory_.back().data();
}

absl::StatusOr<std::byte*> BlockingRunner::Share(std::span<const std::byte> bytes) {
  SW_ASSIGN_OR_RETURN(memory_.emplace_back(), MapHostMemory(std::max<size_t>(bytes.size(), 1)));
  const Allocation& shared = memory_.back();
  SW_ASSIGN_OR_RETURN(registrations_.emplace_back(),
                      device_->RegisterHostMemory(shared.data(), shared.size()));
  std::ranges::copy(bytes, shared.data());
  return shared.data();
}

absl::StatusOr<std::vector<std::byte>> BlockingRunner::Download(const void* data, size_t bytes) {
  std::vector<std::byte> copy(bytes);
  SW_RETURN_IF_ERROR(stream_->Copy(copy.data(), data, bytes));
  SW_RETURN_IF_ERROR(stream_->Synchronize());
  return copy;
}

}  // namespace sidewarp::kernels
