#include "server/kv/export_job.h"

#include "server/base/errors.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::server::kv {

absl::StatusOr<std::unique_ptr<ExportJob>> ExportJob::Admit(const ExportRequest& request,
                                                            CacheStore& store,
                                                            const DevicePool& pool) {
  auto job = std::make_unique<ExportJob>();
  SW_ASSIGN_OR_RETURN(const Format format,
                      store.ClaimToRead(request.id, request.layer, job->claim_));
  const PoolMember& member = *format.member;
  const kernels::PageLayout& layout = format.layout;
  const kernels::CachedSequence& sequence = job->claim_.sequences().front();
  TokenCopy& copy = job->copy_;
  copy = {.pool = member.kv_memory.data(),
          .layout = layout,
          .sequence = sequence,
          .start = request.start.value_or(sequence.first_token),
          .end = request.end.value_or(sequence.length)};
  if (copy.start < sequence.first_token || copy.start > copy.end || copy.end > sequence.length) {
    return OutOfRange("start is ", copy.start, " and end is ", copy.end,
                      "; they must lie in that order from ", sequence.first_token, " to ",
                      sequence.length, ", which is what layer ", request.layer, " holds",
                      sequence.first_token > 0 ? " now that its window has freed the rest" : "");
  }

  Workspace& workspace = job->workspace;
  SW_ASSIGN_OR_RETURN(
      job->k_, workspace.AddResult("k", layout.dtype, job->ShapeOf(layout.head_dim), request.k));
  SW_ASSIGN_OR_RETURN(
      job->v_, workspace.AddResult("v", layout.dtype, job->ShapeOf(layout.value_dim), request.v));
  SW_RETURN_IF_ERROR(CheckReaches(member, workspace));
  // Rows are gathered on the device, since many small copies to the host would be slow.
  SW_RETURN_IF_ERROR(pool.Reserve(workspace, member, /*in_place_bytes=*/0));
  copy.k = workspace.device(job->k_);
  copy.v = workspace.device(job->v_);

  job->op = kExportOp;
  job->executor = member.executor.get();
  job->kind = {.kernel = &kExportOp};  // It has no kernel, and any address of its own will do.
  job->work = PriceCopy(layout, copy.end - copy.start, member.info());
  return job;
}

absl::Status ExportJob::Launch(std::span<const std::unique_ptr<Job>> batch,
                               const kernels::PlanMemory&, kernels::Stream& stream) const {
  for (const auto& job : batch) {
    SW_RETURN_IF_ERROR(CopyTokens(static_cast<const ExportJob&>(*job).copy_, stream));
  }
  return absl::OkStatus();
}

int64_t ExportJob::CountPieces() const { return PiecesOf(copy_.end - copy_.start); }

absl::Status ExportJob::LaunchPieces(int64_t begin, int64_t end, const kernels::PlanMemory&,
                                     kernels::Stream& stream) const {
  return CopyTokens(copy_.Part(begin * kPieceTokens, end * kPieceTokens), stream);
}

ExportResult ExportJob::TakeResult() {
  const kernels::PageLayout& layout = copy_.layout;
  return {.k = {"k", layout.dtype, ShapeOf(layout.head_dim), workspace.TakeOutput(k_)},
          .v = {"v", layout.dtype, ShapeOf(layout.value_dim), workspace.TakeOutput(v_)},
          .start = copy_.start};
}

}  // namespace sidewarp::server::kv
