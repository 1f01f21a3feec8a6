// Runs launches one at a time and waits for each: for self-checks, tests and benchmarks.
#ifndef SIDEWARP_KERNELS_BLOCKING_RUNNER_H_
#define SIDEWARP_KERNELS_BLOCKING_RUNNER_H_

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/device.h"
#include "kernels/plan_buffer.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::kernels {

// The memory that it hands out lasts as long as it does.
class BlockingRunner {
 public:
  static absl::StatusOr<BlockingRunner> Create(Device& device);

  // Device memory that holds a copy of `bytes`.
  absl::StatusOr<std::byte*> Upload(std::span<const std::byte> bytes);
  // Host memory that holds a copy of `bytes`, and that the device can use in place.
  absl::StatusOr<std::byte*> Share(std::span<const std::byte> bytes);
  absl::StatusOr<std::vector<std::byte>> Download(const void* data, size_t bytes);

  template <class Problem>
  absl::Status Run(Kernel<Problem>& kernel, std::span<const Problem* const> problems) {
    for (const Problem* problem : problems) SW_RETURN_IF_ERROR(kernel.Check(*problem));
    SW_RETURN_IF_ERROR(kernel.Launch(problems, plan_.memory(), *stream_));
    return stream_->Synchronize();
  }

 private:
  explicit BlockingRunner(Device& device) : device_(&device) {}

  Device* device_;
  std::unique_ptr<Stream> stream_;
  PlanBuffer plan_;
  std::vector<Allocation> memory_;
  std::vector<Allocation> registrations_;
};

}  // namespace sidewarp::kernels

#endif  // SIDEWARP_KERNELS_BLOCKING_RUNNER_H_
