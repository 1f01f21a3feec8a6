#include "server/kv/attend_job.h"

#include <algorithm>
#include <utility>

#include "server/attention/flops.h"
#include "server/attention/validate.h"
#include "server/base/errors.h"
#include "server/kv/copies.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::server::kv {
namespace {

using kernels::AttentionProblem;
using kernels::CachedSequence;
using kernels::PagedAttentionProblem;
using kernels::PageLayout;

absl::Status CheckNothingForeign(const attention::Request& request) {
  for (const auto& [field, given] :
       {std::pair("layout", request.layout != attention::Layout::kBshd),
        std::pair("cu_seqlens_q", request.cu_seqlens_q.has_value()),
        std::pair("cu_seqlens_k", request.cu_seqlens_k.has_value()),
        std::pair("q_descale", request.q_descale.has_value()),
        std::pair("k_descale", request.k_descale.has_value()),
        std::pair("v_descale", request.v_descale.has_value())}) {
    if (given) return Invalid(field, " is set; a call on KV caches takes none");
  }
  return absl::OkStatus();
}

absl::Status ReadSteps(std::span<const Step> steps, attention::Geometry& geometry) {
  geometry.query_starts.resize(steps.size() + 1);
  geometry.key_starts.resize(steps.size() + 1);
  for (size_t i = 0; i < steps.size(); ++i) {
    const Step& step = steps[i];
    for (const auto& [field, count] :
         {std::pair("length", step.length), std::pair("queries", step.queries),
          std::pair("new_tokens", step.new_tokens)}) {
      const absl::Status status = CheckRange(field, count, 0, kernels::kMaxCachedTokens);
      if (!status.ok()) return InContext(absl::StrCat("steps[", i, "]"), status);
    }
    geometry.query_starts[i + 1] = geometry.query_starts[i] + step.queries;
    geometry.key_starts[i + 1] = geometry.key_starts[i] + step.new_tokens;
  }
  return absl::OkStatus();
}

absl::Status CheckInputType(const AttendRequest& request, const Tensor& tensor, DType stored) {
  if (stored != DType::kFloat8E4M3) {
    if (tensor.dtype == stored) return absl::OkStatus();
    return Invalid(tensor.field, " has type ", NameOf(tensor.dtype), "; it must have the cache's, ",
                   NameOf(stored));
  }
  if (tensor.dtype == stored && !request.has_queries) return absl::OkStatus();
  return CheckType(tensor.field, tensor.dtype, {DType::kFloat16, DType::kBFloat16});
}

// Checks the tensors against the steps and the caches, and makes empty ones for those left out.
absl::Status CompleteTensors(AttendRequest& request, const attention::Geometry& geometry,
                             const PageLayout& layout) {
  attention::Request& call = request.attention;
  const int64_t queries = geometry.query_starts.back();
  const int64_t new_tokens = geometry.key_starts.back();
  const DType dtype = request.has_queries      ? call.q.dtype
                      : request.has_new_tokens ? call.k.dtype
                                               : layout.dtype;
  const auto complete = [&](std::string_view field, bool given, Tensor& tensor,
                            const Shape& shape) -> absl::Status {
    if (!given) {
      if (shape[0] > 0) return Invalid(field, " is missing; the steps call for ", ShapeText(shape));
      tensor = {field, dtype, shape};
      return absl::OkStatus();
    }
    SW_RETURN_IF_ERROR(CheckInputType(request, tensor, layout.dtype));
    if (tensor.dtype != dtype) {
      return Invalid(field, " has type ", NameOf(tensor.dtype), "; it must have ",
                     request.has_queries ? "q" : "k", "'s, ", NameOf(dtype));
    }
    if (tensor.shape == shape) return absl::OkStatus();
    return Invalid(field, " has shape ", ShapeText(tensor.shape),
                   "; the steps and the cache call for [tokens, heads, dim] of ", ShapeText(shape));
  };

  int64_t heads = layout.kv_heads;
  if (request.has_queries) {
    SW_RETURN_IF_ERROR(CheckRank(call.q, 3, "[tokens, heads, dim]"));
    heads = call.q.shape[1];
  } else {
    // These have an entry for each query or head, and so nothing to act on.
    call.mask = call.alibi_slopes = call.sinks = std::nullopt;
    call.lse.reset();
  }
  SW_RETURN_IF_ERROR(complete("q", request.has_queries, call.q, {queries, heads, layout.head_dim}));
  SW_RETURN_IF_ERROR(complete("k", request.has_new_tokens, call.k,
                              {new_tokens, layout.kv_heads, layout.head_dim}));
  return complete("v", request.has_new_tokens, call.v,
                  {new_tokens, layout.kv_heads, layout.value_dim});
}

absl::Status Validate(AttendRequest& request, const PageLayout& layout, AttentionProblem& step,
                      attention::Geometry& geometry) {
  const attention::Request& call = request.attention;
  SW_RETURN_IF_ERROR(CheckNothingForeign(call));
  SW_RETURN_IF_ERROR(ReadSteps(request.steps, geometry));
  SW_RETURN_IF_ERROR(CompleteTensors(request, geometry, layout));
  SW_RETURN_IF_ERROR(attention::ValidateTensors(call, /*packed=*/true, step, geometry));
  step.batch = std::ssize(request.steps);
  step.query_starts = geometry.query_starts;
  step.key_starts = geometry.key_starts;
  if (call.mask && step.batch > 1) {
    return Invalid("mask is given with ", step.batch, " steps; it needs a single one");
  }
  return attention::ValidateOptions(call, request.steps.front().length + step.keys, step);
}

// Also checks that no query can see a token that has been freed.
absl::StatusOr<Work> Price(const PagedAttentionProblem& problem, std::span<const Step> steps) {
  const AttentionProblem& call = problem.step;
  const PageLayout& layout = problem.layout;
  Work work = {.tokens = call.queries};
  int64_t keys_read = 0;
  for (size_t i = 0; i < steps.size(); ++i) {
    if (steps[i].queries == 0) continue;
    const int64_t keys = steps[i].length + steps[i].new_tokens;
    const int64_t position = call.q_offset.value_or(keys - steps[i].queries);
    const int64_t first_seen =
        call.window_left ? std::clamp<int64_t>(position - *call.window_left, 0, keys) : 0;
    if (const int64_t first_kept = problem.sequences[i].first_token; first_seen < first_kept) {
      return OutOfRange("steps[", i, "]: its first query, at position ", position,
                        ", would see token ", first_seen,
                        ", and the cache's window has freed the tokens before ", first_kept);
    }
    work.flops += attention::CountFlops(call, steps[i].queries, keys);
    keys_read += keys - first_seen;
  }
  work.memory_bytes = static_cast<double>(keys_read + call.keys) * layout.kv_heads *
                      (layout.key_row_bytes + layout.value_row_bytes);
  return work;
}

}  // namespace

absl::StatusOr<std::unique_ptr<AttendJob>> AttendJob::Admit(AttendRequest& request,
                                                            CacheStore& store,
                                                            const DevicePool& pool) {
  if (request.steps.empty()) return Invalid("steps is empty; it must name a cache");
  SW_ASSIGN_OR_RETURN(const Format format, store.FormatOf(request.steps.front().id, "steps[0].id"));
  const PoolMember& member = *format.member;
  auto job = std::make_unique<AttendJob>();
  PagedAttentionProblem& problem = job->problem_;
  AttentionProblem& step = problem.step;
  Workspace& workspace = job->workspace;
  SW_RETURN_IF_ERROR(Validate(request, format.layout, step, job->operands_.geometry));
  SW_RETURN_IF_ERROR(job->operands_.Add(request.attention, step, workspace));
  SW_RETURN_IF_ERROR(CheckReaches(member, workspace));

  const bool own_window = step.queries > 0 && !step.window_left;
  if (own_window) step.window_left = format.window;
  SW_RETURN_IF_ERROR(
      store.ClaimSteps(request.layer, request.steps, format, own_window, job->claim_));
  problem.layout = format.layout;
  problem.pool = member.kv_memory.data();
  problem.sequences = job->claim_.sequences();
  SW_ASSIGN_OR_RETURN(job->work, Price(problem, request.steps));
  job->work.memory_bytes += static_cast<double>(workspace.input_bytes() + workspace.output_bytes());

  job->op = kAttendOp;
  job->executor = member.executor.get();
  job->has_result_ = request.has_queries;
  if (step.dtype == DType::kFloat8E4M3) {
    job->kind = {.kernel = &kAttendOp};  // It has no kernel, and any address of its own will do.
    job->work = PriceCopy(format.layout, step.keys, member.info());
  } else if (job->HasWork()) {
    SW_RETURN_IF_ERROR(job->Bind(member.device->paged_attention()));
  }
  SW_RETURN_IF_ERROR(job->operands_.Reserve(pool, member, workspace, step));
  return job;
}

absl::Status AttendJob::Bind(kernels::PagedAttentionKernel& kernel) {
  SW_RETURN_IF_ERROR(kernel.Check(problem_));
  kernel_ = &kernel;
  return SetKindAndPlanBytes(kernel, problem_, "steps and their pages");
}

absl::Status AttendJob::Launch(std::span<const std::unique_ptr<Job>> batch,
                               const kernels::PlanMemory& plan, kernels::Stream& stream) const {
  absl::InlinedVector<const PagedAttentionProblem*, 64> problems;
  for (const auto& member : batch) {
    const auto& job = static_cast<const AttendJob&>(*member);
    SW_RETURN_IF_ERROR(CopyPages(job.problem_.pool, job.claim_.copies(), stream));
    if (kernel_ == nullptr) SW_RETURN_IF_ERROR(job.CopyNewTokens(0, job.CountPieces(), stream));
    problems.push_back(&job.problem_);
  }
  return kernel_ == nullptr ? absl::OkStatus() : kernel_->Launch(problems, plan, stream);
}

int64_t AttendJob::CountPieces() const {
  return kernel_ == nullptr ? PiecesOf(problem_.step.keys) : problem_.step.kv_heads;
}

absl::Status AttendJob::LaunchPieces(int64_t begin, int64_t end, const kernels::PlanMemory& plan,
                                     kernels::Stream& stream) const {
  if (begin == 0) SW_RETURN_IF_ERROR(CopyPages(problem_.pool, claim_.copies(), stream));
  if (kernel_ == nullptr) return CopyNewTokens(begin, end, stream);
  PagedAttentionProblem heads = problem_;
  heads.first_kv_head = static_cast<int32_t>(begin);
  heads.end_kv_head = static_cast<int32_t>(end);
  return kernel_->Launch({{&heads}}, plan, stream);
}

absl::Status AttendJob::CopyNewTokens(int64_t begin, int64_t end, kernels::Stream& stream) const {
  const AttentionProblem& step = problem_.step;
  for (int64_t i = 0; i < step.batch; ++i) {
    const CachedSequence& sequence = problem_.sequences[i];
    const int64_t first = step.key_starts[i];
    // Strides count elements, which here are bytes.
    const TokenCopy copy = {.direction = TokenCopy::Direction::kToPages,
                            .pool = problem_.pool,
                            .layout = problem_.layout,
                            .sequence = sequence,
                            .start = sequence.length,
                            .end = sequence.length + step.key_starts[i + 1] - first,
                            .k = workspace.device(operands_.k()) + first * step.k.token_stride,
                            .v = workspace.device(operands_.v()) + first * step.v.token_stride};
    SW_RETURN_IF_ERROR(
        CopyTokens(copy.Part(begin * kPieceTokens - first, end * kPieceTokens - first), stream));
  }
  return absl::OkStatus();
}

std::optional<attention::Result> AttendJob::Commit() {
  claim_.Commit();
  if (!has_result_) return std::nullopt;
  return operands_.TakeResult(problem_.step, workspace);
}

}  // namespace sidewarp::server::kv
