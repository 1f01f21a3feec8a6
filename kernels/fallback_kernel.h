// Gives a second kernel the problems that the first refuses.
#ifndef SIDEWARP_KERNELS_FALLBACK_KERNEL_H_
#define SIDEWARP_KERNELS_FALLBACK_KERNEL_H_
#include <memory>
#include <utility>

#include "kernels/kernel.h"

namespace sidewarp::kernels {

// REQUIRES: the classes of both are below 2^31.
template <class Problem>
class FallbackKernel final : public Kernel<Problem> {
 public:
  FallbackKernel(std::unique_ptr<Kernel<Problem>> first, std::unique_ptr<Kernel<Problem>> second)
      : first_(std::move(first)), second_(std::move(second)) {}

  absl::Status Check(const Problem& problem) const override {
    return FirstTakes(problem) ? absl::OkStatus() : second_->Check(problem);
  }
  uint32_t ClassOf(const Problem& problem) const override {
    return FirstTakes(problem) ? 2 * first_->ClassOf(problem) : 2 * second_->ClassOf(problem) + 1;
  }
  size_t PlanBytes(const Problem& problem) const override {
    return (FirstTakes(problem) ? first_ : second_)->PlanBytes(problem);
  }
  absl::Status Launch(std::span<const Problem* const> problems, const PlanMemory& plan,
                      Stream& stream) override {
    return (FirstTakes(*problems.front()) ? first_ : second_)->Launch(problems, plan, stream);
  }

 private:
  bool FirstTakes(const Problem& problem) const { return first_->Check(problem).ok(); }

  const std::unique_ptr<Kernel<Problem>> first_;
  const std::unique_ptr<Kernel<Problem>> second_;
};

}  // namespace sidewarp::kernels

#endif  // SIDEWARP_KERNELS_FALLBACK_KERNEL_H_
