// What a backend implements for each op: many problems in one launch.
#ifndef SIDEWARP_KERNELS_KERNEL_H_
#define SIDEWARP_KERNELS_KERNEL_H_

#include <cstddef>
#include <cstdint>
#include <span>

#include "absl/status/status.h"
#include "kernels/finish_signal.h"
#include "kernels/stream.h"

namespace sidewarp::kernels {

// Every tensor that a kernel is given starts at a multiple of this.
inline constexpr size_t kTensorAlignment = 16;

// Room for a launch's descriptors and work list. It is the launch's own until it has finished,
// and holds stale bytes before. Both halves are page-aligned and kBytes long.
struct PlanMemory {
  static constexpr size_t kBytes = size_t{8} << 20;
  // The sum of PlanBytes over a launch stays within this; the rest is for its fixed parts.
  static constexpr size_t kProblemBytes = kBytes - (size_t{1} << 20);

  std::byte* host = nullptr;    // Registered with the device, which can read it in place.
  std::byte* device = nullptr;  // The kernel copies to here what it wants, on the launch's stream.
  FinishState* finish = nullptr;  // Set if the caller waits for this launch and nothing after it.
};

// A problem's result has the same bits whatever else is in its launch, and a problem's NaNs and
// bad ids touch no other. Nothing is allocated on the device.
//
// The const methods are thread-safe and look at a problem's types, sizes, options and host spans
// alone: its pointers are not yet set. Launch is called by one thread, on one stream.
template <class Problem>
class Kernel {
 public:
  virtual ~Kernel() = default;

  // OK if this backend can run `problem`, which is valid in itself. Otherwise INVALID_ARGUMENT,
  // naming the field, its value and what the backend can do.
  virtual absl::Status Check(const Problem& problem) const = 0;

  // Problems of one class can share a launch.
  virtual uint32_t ClassOf(const Problem& problem) const = 0;

  // At least what `problem` adds to a launch's use of either half of PlanMemory.
  virtual size_t PlanBytes(const Problem& problem) const = 0;

  // Starts one launch that solves all `problems`. They need not outlive the call; the memory that
  // they point to must outlive the launch. An error means that the device has failed.
  // REQUIRES: at least one problem; all pass Check, are of one class and have something to write.
  virtual absl::Status Launch(std::span<const Problem* const> problems, const PlanMemory& plan,
                              Stream& stream) = 0;
};

}  // namespace sidewarp::kernels

#endif  // SIDEWARP_KERNELS_KERNEL_H_
