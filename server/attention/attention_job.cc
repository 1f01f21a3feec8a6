#include "server/attention/attention_job.h"

#include <utility>

#include "server/attention/flops.h"
#include "server/attention/pieces.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::server::attention {
namespace {

// Keys and values are read once for each block of queries, so only tiny calls skip the copy.
constexpr size_t kInPlaceBytes = size_t{64} << 10;

absl::StatusOr<Workspace::Part> AddOutput(Workspace& workspace, std::string_view field, DType dtype,
                                          const Shape& shape, const Destination& destination) {
  SW_ASSIGN_OR_RETURN(const size_t size, ResultSize(field, dtype, shape));
  if (size > destination.room()) return NoRoomError(field, size, destination);
  return workspace.AddOutput(size, destination);
}

}  // namespace

absl::StatusOr<std::unique_ptr<AttentionJob>> AttentionJob::Admit(Request request,
                                                                  const DevicePool& pool) {
  auto job = std::make_unique<AttentionJob>();
  kernels::AttentionProblem& problem = job->problem;
  Workspace& workspace = job->workspace;
  SW_RETURN_IF_ERROR(Validate(request, problem, job->geometry_));

  const auto add = [&](Tensor& tensor) { return workspace.AddInput(std::move(tensor.bytes)); };
  const auto add_if = [&](std::optional<Tensor>& tensor) { return tensor ? add(*tensor) : 0; };
  const Workspace::Part q = add(request.q);
  const Workspace::Part k = add(request.k);
  const Workspace::Part v = add(request.v);
  const Workspace::Part mask = add_if(request.mask);
  const Workspace::Part slopes = add_if(request.alibi_slopes);
  const Workspace::Part sinks = add_if(request.sinks);
  SW_ASSIGN_OR_RETURN(job->out_, AddOutput(workspace, "out", problem.out_dtype(),
                                           job->geometry_.out_shape, request.out));
  if (request.lse) {
    SW_ASSIGN_OR_RETURN(job->lse_, AddOutput(workspace, "lse", DType::kFloat32,
                                             job->geometry_.lse_shape, *request.lse));
  }

  const auto accepts = [&](const PoolMember& member) {
    SW_RETURN_IF_ERROR(CheckReaches(member, workspace));
    return member.device->attention().Check(problem);
  };
  const auto load = [](const PoolMember& member) { return member.executor->load().count(); };
  SW_ASSIGN_OR_RETURN(const PoolMember* member, pool.Choose(accepts, load));
  job->op = kOp;
  job->executor = member->executor.get();
  SW_RETURN_IF_ERROR(job->Bind(member->device->attention()));
  SW_RETURN_IF_ERROR(pool.Reserve(workspace, *member, kInPlaceBytes));

  const auto floats = [&](Workspace::Part part) {
    return reinterpret_cast<float*>(workspace.device(part));
  };
  problem.q.data = workspace.device(q);
  problem.k.data = workspace.device(k);
  problem.v.data = workspace.device(v);
  problem.out.data = workspace.device(job->out_);
  if (job->lse_) problem.lse = floats(*job->lse_);
  if (problem.mask) problem.mask->data = workspace.device(mask);
  if (problem.alibi_slopes) problem.alibi_slopes = floats(slopes);
  if (problem.sinks) problem.sinks = floats(sinks);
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

Result AttentionJob::TakeResult() {
  Result result = {
      .out = {"out", problem.out_dtype(), geometry_.out_shape, workspace.TakeOutput(out_)}};
  if (lse_) result.lse = {"lse", DType::kFloat32, geometry_.lse_shape, workspace.TakeOutput(*lse_)};
  return result;
}

}  // namespace sidewarp::server::attention
