// One admitted request, as the engine sees it.
#ifndef SIDEWARP_SERVER_ENGINE_JOB_H_
#define SIDEWARP_SERVER_ENGINE_JOB_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "kernels/kernel.h"
#include "server/base/clock.h"
#include "server/base/errors.h"
#include "server/engine/workspace.h"

namespace sidewarp::server {

class Executor;

// What a request asks of a device, for pricing and for the metrics.
struct Work {
  double flops = 0;
  double memory_bytes = 0;  // The least that its kernel must read and write.
  // For the price alone: traffic that would take as long as slow memory or small copies add.
  double surcharge_bytes = 0;
  int64_t tokens = 0;
  int64_t ids = 0;
};

struct Timing {
  Duration queue{0};
  // Of the whole launch.
  Duration copy{0};
  Duration kernel{0};
  int requests_in_launch = 0;
};

// Whoever waits for a job.
class Caller {
 public:
  virtual ~Caller() = default;
  // Called on any thread.
  virtual bool cancelled() const = 0;
};

// A job owns or keeps alive all that its launch touches, and the engine owns the job until the
// device is done with it, whatever becomes of the caller meanwhile.
class Job {
 public:
  // Jobs of one kind can share a launch.
  struct Kind {
    const void* kernel = nullptr;
    uint32_t kernel_class = 0;

    bool operator==(const Kind&) const = default;
  };

  // Gets the job back, exactly once, on any thread. It must not block.
  using Completion = absl::AnyInvocable<void(std::unique_ptr<Job>)>;

  virtual ~Job() = default;

  // A job without work is completed at once, and never launched.
  virtual bool HasWork() const { return workspace.output_bytes() > 0; }

  // Starts one launch for `batch`, whose jobs are all of this one's kind.
  virtual absl::Status Launch(std::span<const std::unique_ptr<Job>> batch,
                              const kernels::PlanMemory& plan, kernels::Stream& stream) const = 0;

  // A long job may be launched a run of pieces at a time, in order, so that short ones get between.
  // The pieces cost about the same, and no way of grouping them changes a bit of the result.
  virtual int64_t CountPieces() const { return 1; }
  // REQUIRES: the run is not the whole job.
  virtual absl::Status LaunchPieces(int64_t /*begin*/, int64_t /*end*/,
                                    const kernels::PlanMemory& /*plan*/,
                                    kernels::Stream& /*stream*/) const {
    return absl::InternalError("this job is all of a piece");
  }

  // Whether nobody wants the job any more. If so, sets its status.
  bool Abandoned(Time now) {
    if (now >= deadline) {
      status = absl::DeadlineExceededError("the deadline passed while the call was queued");
    } else if (caller != nullptr && caller->cancelled()) {
      status = absl::CancelledError("the call was cancelled while it was queued");
    }
    return !status.ok();
  }

  // Set by the op.
  std::string_view op;  // Static.
  Executor* executor = nullptr;
  Kind kind;
  Work work;
  size_t plan_bytes = 0;
  Workspace workspace;

  // Set by the transport. A job that is cancelled or late before its launch is not launched.
  Time deadline = kNever;
  const Caller* caller = nullptr;  // If set, it lasts until the completion has run.
  bool prompt = false;  // Its caller would notice the tens of microseconds of waking a thread.
  Completion completion;

  // Set by the engine.
  Duration cost{0};  // An estimate of its kernel time.
  Time submitted;
  absl::Status status;
  Timing timing;

 protected:
  // `parts` names what makes the plan grow, for the error.
  template <class Problem>
  absl::Status SetKindAndPlanBytes(const kernels::Kernel<Problem>& kernel, const Problem& problem,
                                   std::string_view parts) {
    kind = {.kernel = &kernel, .kernel_class = kernel.ClassOf(problem)};
    plan_bytes = kernel.PlanBytes(problem);
    if (plan_bytes <= kernels::PlanMemory::kProblemBytes) return absl::OkStatus();
    return absl::ResourceExhaustedError(absl::StrCat(
        "describing this call's ", parts, " takes ", BytesText(plan_bytes), ", and a launch has ",
        BytesText(kernels::PlanMemory::kProblemBytes), "; split the call"));
  }
};

using Jobs = std::vector<std::unique_ptr<Job>>;

// A job that is one problem for a kernel.
template <class Problem>
class KernelJob : public Job {
 public:
  // REQUIRES: the problem's types, sizes and options are set, and `kernel` accepts it.
  absl::Status Bind(kernels::Kernel<Problem>& kernel) {
    kernel_ = &kernel;
    return SetKindAndPlanBytes(kernel, problem, "sequences or features");
  }

  absl::Status Launch(std::span<const std::unique_ptr<Job>> batch, const kernels::PlanMemory& plan,
                      kernels::Stream& stream) const override {
    absl::InlinedVector<const Problem*, 64> problems;
    for (const auto& job : batch) problems.push_back(&static_cast<const KernelJob&>(*job).problem);
    return kernel_->Launch(problems, plan, stream);
  }

  Problem problem;

 protected:
  kernels::Kernel<Problem>& kernel() const { return *kernel_; }

 private:
  kernels::Kernel<Problem>* kernel_ = nullptr;
};

}  // namespace sidewarp::server

#endif  // SIDEWARP_SERVER_ENGINE_JOB_H_
