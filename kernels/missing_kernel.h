// Stands in for an op that a backend does not have.
#ifndef SIDEWARP_KERNELS_MISSING_KERNEL_H_
#define SIDEWARP_KERNELS_MISSING_KERNEL_H_

#include <string>
#include <utility>

#include "kernels/kernel.h"

namespace sidewarp::kernels {

// Refuses every problem with the same message.
template <class Problem>
class MissingKernel final : public Kernel<Problem> {
 public:
  explicit MissingKernel(std::string why) : why_(std::move(why)) {}

  absl::Status Check(const Problem&) const override { return absl::InvalidArgumentError(why_); }
  uint32_t ClassOf(const Problem&) const override { return 0; }
  size_t PlanBytes(const Problem&) const override { return 0; }
  absl::Status Launch(std::span<const Problem* const>, const PlanMemory&, Stream&) override {
    return absl::InternalError(why_);
  }

 private:
  const std::string why_;
};

}  // namespace sidewarp::kernels

#endif  // SIDEWARP_KERNELS_MISSING_KERNEL_H_
