#include "server/embedding/lone_launch.h"

#include <chrono>
#include <future>
#include <utility>
#include <vector>

#include "server/base/errors.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::server::embedding {
namespace {

class LoneJob final : public Job {
 public:
  explicit LoneJob(LoneLaunch::Start start) : start_(start) {}

  bool HasWork() const override { return true; }
  absl::Status Launch(std::span<const std::unique_ptr<Job>> /*batch*/,
                      const kernels::PlanMemory& plan, kernels::Stream& stream) const override {
    return start_(plan, stream);
  }

 private:
  LoneLaunch::Start start_;
};

}  // namespace

void KeepAlone(Job& job) {
  job.kind = {};
  job.plan_bytes = kernels::PlanMemory::kProblemBytes;
}

absl::Status LoneLaunch::Run(Start start) const {
  std::unique_ptr<Job> job = std::make_unique<LoneJob>(start);
  KeepAlone(*job);
  job->op = op;
  job->work = work;
  job->executor = member.executor.get();
  job->prompt = true;  // This thread and the model's next write wait for it.
  if (workspace != nullptr) job->workspace = std::move(*workspace);
  std::promise<std::unique_ptr<Job>> promise;
  std::future<std::unique_ptr<Job>> finished = promise.get_future();
  job->completion = [promise = std::move(promise)](std::unique_ptr<Job> done) mutable {
    promise.set_value(std::move(done));
  };
  member.executor->SubmitAsGuest(std::move(job), [&] {
    return finished.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  });
  job = finished.get();
  if (workspace != nullptr) *workspace = std::move(job->workspace);
  if (timing != nullptr) {
    timing->queue += job->timing.queue;
    timing->copy += job->timing.copy;
    timing->kernel += job->timing.kernel;
    timing->requests_in_launch = 1;
  }
  return job->status;
}

absl::Status LoneLaunch::Run(std::span<const kernels::RowsProblem> problems) const {
  return Run([&](const kernels::PlanMemory& plan, kernels::Stream& stream) {
    return LaunchRows(member, problems, plan, stream);
  });
}

absl::Status CheckRowsProblems(const PoolMember& member,
                               std::span<const kernels::RowsProblem> problems) {
  const kernels::RowsKernel& kernel = member.device->rows();
  size_t plan_bytes = 0;
  for (const kernels::RowsProblem& problem : problems) {
    SW_RETURN_IF_ERROR(kernel.Check(problem));
    plan_bytes += kernel.PlanBytes(problem);
  }
  if (plan_bytes <= kernels::PlanMemory::kProblemBytes) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrCat("the call changes ", problems.size(),
                                                   " tables, too many for one launch; split it"));
}

absl::Status LaunchRows(const PoolMember& member, std::span<const kernels::RowsProblem> problems,
                        const kernels::PlanMemory& plan, kernels::Stream& stream) {
  std::vector<const kernels::RowsProblem*> with_work;
  for (const kernels::RowsProblem& problem : problems) {
    if (problem.count > 0) with_work.push_back(&problem);
  }
  if (with_work.empty()) return absl::OkStatus();
  return member.device->rows().Launch(with_work, plan, stream);
}

}  // namespace sidewarp::server::embedding
