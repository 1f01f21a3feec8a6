#include "server/attention/attention_job.h"

#include "server/attention/flops.h"
#include "server/attention/pieces.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::server::attention {

absl::StatusOr<std::unique_ptr<AttentionJob>> AttentionJob::Admit(Request request,
                                                                  const DevicePool& pool) {
  auto job = std::make_unique<AttentionJob>();
  kernels::AttentionProblem& problem = job->problem;
  Workspace& workspace = job->workspace;
  SW_RETURN_IF_ERROR(Validate(request, problem, job->operands_.geometry));
  SW_RETURN_IF_ERROR(job->operands_.Add(request, problem, workspace));

  const auto accepts = [&](const PoolMember& member) {
    SW_RETURN_IF_ERROR(CheckReaches(member, workspace));
    return member.device->attention().Check(problem);
  };
  const auto load = [](const PoolMember& member) { return member.executor->load().count(); };
  SW_ASSIGN_OR_RETURN(const PoolMember* member, pool.Choose(accepts, load));
  job->op = kOp;
  job->executor = member->executor.get();
  SW_RETURN_IF_ERROR(job->Bind(member->device->attention()));
  SW_RETURN_IF_ERROR(job->operands_.Reserve(pool, *member, workspace, problem));
  job->work = {
      .flops = CountFlops(problem),
      .memory_bytes = static_cast<double>(workspace.input_bytes() + workspace.output_bytes()),
      .tokens = problem.packed() ? problem.queries : problem.batch * problem.queries};
  return job;
}

int64_t AttentionJob::CountPieces() const { return CountPiecesOf(problem); }

absl::Status AttentionJob::LaunchPieces(int64_t begin, int64_t end, const kernels::PlanMemory& plan,
                                        kernels::Stream& stream) const {
  const auto runs = CutPieces(problem, begin, end);
  absl::InlinedVector<const kernels::AttentionProblem*, 3> problems;
  for (const kernels::AttentionProblem& run : runs) problems.push_back(&run);
  return kernel().Launch(problems, plan, stream);
}

}  // namespace sidewarp::server::attention
