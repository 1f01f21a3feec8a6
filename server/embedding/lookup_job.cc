#include "server/embedding/lookup_job.h"

#include <utility>

#include "server/base/errors.h"
#include "server/embedding/lone_launch.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::server::embedding {
namespace {

// Each id is read once and each result written once, so working across PCIe moves no more bytes
// than copying. It does hold the GPU's cores for longer, which tells in larger calls.
constexpr size_t kInPlaceBytes = size_t{1} << 20;

}  // namespace

absl::StatusOr<std::unique_ptr<LookupJob>> LookupJob::Admit(LookupRequest& request,
                                                            const ModelStore& models,
                                                            const DevicePool& pool) {
  auto job = std::make_unique<LookupJob>();
  SW_ASSIGN_OR_RETURN(job->model_,
                      models.Find(request.model, request.model_version, &job->superseded_));
  SW_RETURN_IF_ERROR(job->bags_.Check(job->model_, request, job->problem));
  SW_RETURN_IF_ERROR(CheckType("out_dtype", request.out_dtype,
                               {DType::kFloat32, DType::kFloat16, DType::kBFloat16}));
  job->problem.out_dtype = request.out_dtype;
  job->op = kLookupOp;
  job->executor = job->model_->member->executor.get();

  SW_ASSIGN_OR_RETURN(
      const size_t out_bytes,
      ResultSize("out", request.out_dtype, ResultShape(*job->bags_.features(), job->problem)));
  if (out_bytes <= request.out.room()) {
    SW_RETURN_IF_ERROR(job->Reserve(request, out_bytes, pool));
  } else if (!request.may_ask_for_room) {
    return NoRoomError("out", out_bytes, request.out);
  }
  return job;
}

absl::Status LookupJob::Reserve(LookupRequest& request, size_t out_bytes, const DevicePool& pool) {
  bags_.AddTo(workspace, request);
  out_ = workspace.AddOutput(out_bytes, request.out);

  const PoolMember& member = *model_->member;
  SW_RETURN_IF_ERROR(CheckReaches(member, workspace));
  SW_RETURN_IF_ERROR(pool.Reserve(workspace, member, kInPlaceBytes));
  SW_RETURN_IF_ERROR(bags_.Place(workspace, request, problem));
  problem.bags_alike = kernels::BagsAreAlike(problem);
  problem.out = workspace.device(*out_);
  work = CountWork(*bags_.features(), problem, out_bytes);
  SW_RETURN_IF_ERROR(member.device->lookup().Check(problem));
  if (!request.keep_ids) return Bind(member.device->lookup());
  SW_RETURN_IF_ERROR(InContext("keep_ids", CheckTrainable(*bags_.features())));
  SW_ASSIGN_OR_RETURN(
      sorter_, IdSorter::Create(model_, bags_.features(), problem, request.skip_bad_ids, pool));
  KeepAlone(*this);
  return absl::OkStatus();
}

absl::Status LookupJob::Launch(std::span<const std::unique_ptr<Job>> batch,
                               const kernels::PlanMemory& plan, kernels::Stream& stream) const {
  if (sorter_ == nullptr) return KernelJob::Launch(batch, plan, stream);
  return sorter_->Launch(workspace.output_bytes() > 0 ? &problem : nullptr, plan, stream);
}

absl::StatusOr<LookupResult> LookupJob::TakeResult(KeptIds& kept_ids) {
  LookupResult result = {.out = {"out", problem.out_dtype, ResultShape(*bags_.features(), problem)},
                         .needs_room = !out_,
                         .model_version = model_->version,
                         .superseded = superseded_};
  if (result.needs_room) return result;
  SW_RETURN_IF_ERROR(bags_.CheckIds(workspace, problem));
  result.report = *problem.report;
  result.out.bytes = workspace.TakeOutput(*out_);
  if (sorter_ != nullptr) result.kept_ids = kept_ids.Keep(sorter_->result());
  return result;
}

}  // namespace sidewarp::server::embedding
