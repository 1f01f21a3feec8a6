#include "kernels/cuda/hopper/attention.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "kernels/cuda/hopper/launcher.h"
#include "kernels/cuda/hopper/limits.h"
#include "kernels/cuda/hopper/planner.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::kernels::cuda {
namespace hopper {
namespace {

uint32_t KernelClassOf(const AttentionProblem& problem) {
  return TilingOf(problem) << 8 | static_cast<uint32_t>(problem.dtype);
}

class HopperAttention final : public AttentionKernel {
 public:
  explicit HopperAttention(Launcher launcher) : launcher_(std::move(launcher)) {}

  absl::Status Check(const AttentionProblem& problem) const override {
    return CheckLimits(problem);
  }

  uint32_t ClassOf(const AttentionProblem& problem) const override {
    return KernelClassOf(problem);
  }

  size_t PlanBytes(const AttentionProblem& problem) const override { return PlanBytesOf(problem); }

  absl::Status Launch(std::span<const AttentionProblem* const> problems, const PlanMemory& plan,
                      Stream& stream) override {
    tasks_.clear();
    for (const AttentionProblem* problem : problems) tasks_.push_back({*problem});
    return launcher_.Launch(tasks_, TilingOf(*problems.front()), plan, stream);
  }

 private:
  const Launcher launcher_;
  std::vector<Task> tasks_;  // Kept for its memory.
};

class HopperPagedAttention final : public PagedAttentionKernel {
 public:
  HopperPagedAttention(Launcher launcher, PagedAttentionKernel& appender)
      : launcher_(std::move(launcher)), appender_(appender) {}

  absl::Status Check(const PagedAttentionProblem& problem) const override {
    SW_RETURN_IF_ERROR(CheckLimits(problem));
    if (PlanBytes(problem) > PlanMemory::kProblemBytes) {
      return absl::InvalidArgumentError("its pages are too many to be listed for two launches");
    }
    return appender_.Check(problem);
  }

  uint32_t ClassOf(const PagedAttentionProblem& problem) const override {
    return KernelClassOf(problem.step);
  }

  size_t PlanBytes(const PagedAttentionProblem& problem) const override {
    return PlanBytesOf(problem) + appender_.PlanBytes(problem);
  }

  absl::Status Launch(std::span<const PagedAttentionProblem* const> problems,
                      const PlanMemory& plan, Stream& stream) override {
    std::vector<Task> tasks;
    size_t bytes = 0;
    for (const PagedAttentionProblem* problem : problems) {
      tasks.push_back({problem->step, problem});
      bytes += PlanBytesOf(*problem);
    }
    // The append's plan goes behind this kernel's. Only the last launch could signal the end.
    constexpr size_t kHostPageBytes = 4096;
    bytes = (bytes + kHostPageBytes - 1) / kHostPageBytes * kHostPageBytes;
    SW_RETURN_IF_ERROR(
        Append(problems, {.host = plan.host + bytes, .device = plan.device + bytes}, stream));
    return launcher_.Launch(tasks, TilingOf(problems.front()->step), plan, stream);
  }

 private:
  // Launches the same steps without their queries.
  absl::Status Append(std::span<const PagedAttentionProblem* const> problems,
                      const PlanMemory& plan, Stream& stream) {
    size_t most_starts = 0;
    for (const PagedAttentionProblem* problem : problems) {
      most_starts = std::max(most_starts, problem->step.query_starts.size());
    }
    const std::vector<int64_t> zeros(most_starts);
    std::vector<PagedAttentionProblem> appends;
    appends.reserve(problems.size());
    std::vector<const PagedAttentionProblem*> pointers;
    for (const PagedAttentionProblem* problem : problems) {
      if (problem->step.keys == 0) continue;
      AttentionProblem& step = appends.emplace_back(*problem).step;
      step.queries = 0;
      step.query_starts = std::span(zeros).first(step.query_starts.size());
      pointers.push_back(&appends.back());
    }
    return pointers.empty() ? absl::OkStatus() : appender_.Launch(pointers, plan, stream);
  }

  const Launcher launcher_;
  PagedAttentionKernel& appender_;
};

}  // namespace
}  // namespace hopper

absl::StatusOr<std::unique_ptr<AttentionKernel>> MakeHopperAttention(const Gpu& gpu) {
  SW_ASSIGN_OR_RETURN(hopper::Launcher launcher, hopper::Launcher::Create(gpu));
  return std::make_unique<hopper::HopperAttention>(std::move(launcher));
}

absl::StatusOr<std::unique_ptr<PagedAttentionKernel>> MakeHopperPagedAttention(
    const Gpu& gpu, PagedAttentionKernel& appender) {
  SW_ASSIGN_OR_RETURN(hopper::Launcher launcher, hopper::Launcher::Create(gpu));
  return std::make_unique<hopper::HopperPagedAttention>(std::move(launcher), appender);
}

}  // namespace sidewarp::kernels::cuda
