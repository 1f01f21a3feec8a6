#include "kernels/hip/attention/attention.h"

#include <algorithm>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "kernels/hip/attention/planner.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::kernels::hip {
namespace {

using mma::kMaxCount;
static_assert(kMaxCachedTokens <= kMaxCount);

absl::Status CheckAtMost(std::string_view field, int64_t value, int64_t most = kMaxCount) {
  if (value <= most) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat(field, " is ", value, "; the hip backend takes at most ", most));
}

absl::Status CheckCounts(const AttentionProblem& problem) {
  const int64_t batch = problem.packed() ? 1 : problem.batch;
  SW_RETURN_IF_ERROR(CheckAtMost("keys", problem.keys));
  SW_RETURN_IF_ERROR(CheckAtMost("queries", problem.queries));
  SW_RETURN_IF_ERROR(CheckAtMost("batch", batch));
  SW_RETURN_IF_ERROR(CheckAtMost("batch x queries", batch * problem.queries));
  return CheckAtMost("batch x queries x heads", batch * problem.queries * problem.heads);
}

// Decodes are a class apart, so that they never wait in one launch with a prompt.
uint32_t ClassFor(const AttentionProblem& problem) {
  int64_t queries = problem.packed() ? 0 : problem.queries;
  for (size_t i = 1; i < problem.query_starts.size(); ++i) {
    queries = std::max(queries, problem.query_starts[i] - problem.query_starts[i - 1]);
  }
  return queries * (problem.heads / problem.kv_heads) > kMaxDecodeRows ? 1 : 0;
}

// Without the append and the pages.
size_t PlanBytesFor(const AttentionProblem& problem) {
  const int64_t sequences = problem.packed() ? problem.batch : 1;
  const int64_t cut =
      problem.queries * (problem.heads / problem.kv_heads) / kLeastRowsOfTwoSegments;
  return alignof(Request) + sizeof(Request) +
         sizeof(Segment) * (sequences + std::min(sequences, cut));
}

template <class Pointer>
Strided InBytes(const HeadTensor<Pointer>& tensor, DType dtype) {
  const auto size = static_cast<int64_t>(SizeOf(dtype));
  return {const_cast<std::byte*>(static_cast<const std::byte*>(tensor.data)),
          tensor.batch_stride * size, tensor.token_stride * size, tensor.head_stride * size};
}

Request RequestOf(const AttentionProblem& problem) {
  using Tensor = HeadTensor<const void*>;
  const AttentionMask mask = problem.mask.value_or(AttentionMask{});
  return {.q = InBytes(problem.q, problem.dtype),
          .k = InBytes(problem.k, problem.dtype),
          .v = InBytes(problem.v, problem.dtype),
          .out = InBytes(problem.out, problem.out_dtype()),
          .lse = InBytes(Tensor{problem.lse, problem.heads * problem.queries, 1, problem.queries},
                         DType::kFloat32),
          .mask = InBytes(Tensor{mask.data, mask.batch_stride, mask.query_stride, mask.head_stride},
                          mask.dtype),
          .mask_key_stride = mask.key_stride * static_cast<int64_t>(SizeOf(mask.dtype)),
          .alibi_slopes = problem.alibi_slopes.value_or(nullptr),
          .sinks = problem.sinks.value_or(nullptr),
          .kv_heads = Divisor::Of(problem.kv_heads),
          .group = Divisor::Of(problem.heads / problem.kv_heads),
          .head_dim = problem.head_dim,
          .value_dim = problem.value_dim,
          .softcap = problem.softcap,
          .dtype = problem.dtype,
          .out_dtype = problem.out_dtype(),
          .mask_dtype = mask.dtype,
          .round_mode = problem.round_mode};
}

// One sequence of a packed problem, whose keys follow `cached` others, or all of any other.
Segment SegmentOf(const AttentionProblem& problem, const Request* request, size_t sequence,
                  int64_t cached) {
  const auto start = [&](std::span<const int64_t> starts, int64_t all, size_t after) {
    return static_cast<int32_t>(problem.packed() ? starts[sequence + after] : after == 0 ? 0 : all);
  };
  const int32_t first_query = start(problem.query_starts, problem.queries, 0);
  const int32_t first_key = start(problem.key_starts, problem.keys, 0);
  const int64_t queries = start(problem.query_starts, problem.queries, 1) - first_query;
  const int64_t keys = cached + start(problem.key_starts, problem.keys, 1) - first_key;
  const int64_t position = problem.q_offset.value_or(keys - queries);
  const auto near = [&](int64_t key) {
    return static_cast<int32_t>(std::clamp(key, -queries, keys));
  };
  return {.request = request,
          .position = position,
          .window = {near(problem.window_left ? position - *problem.window_left : -queries),
                     near(problem.window_right ? position + *problem.window_right + 1 : keys)},
          .sequences = problem.packed() ? 1 : static_cast<int32_t>(problem.batch),
          .first_query = first_query,
          .first_key = first_key,
          .keys = static_cast<int32_t>(keys),
          .rows = static_cast<int32_t>(queries * (problem.heads / problem.kv_heads)),
          .scale = problem.scale,
          .value_scale = problem.value_scale};
}

class MfmaAttention final : public AttentionKernel {
 public:
  MfmaAttention(Launcher& launcher, std::span<std::byte> scratch) : planner_(launcher, scratch) {}

  absl::Status Check(const AttentionProblem& problem) const override {
    SW_RETURN_IF_ERROR(CheckCounts(problem));
    if (PlanBytes(problem) <= PlanMemory::kProblemBytes) return absl::OkStatus();
    return absl::InvalidArgumentError(absl::StrCat(
        "batch is ", problem.batch, "; the hip backend takes at most ",
        (PlanMemory::kProblemBytes - alignof(Request) - sizeof(Request)) / sizeof(Segment),
        " packed sequences, and half as many long ones"));
  }

  uint32_t ClassOf(const AttentionProblem& problem) const override { return ClassFor(problem); }
  size_t PlanBytes(const AttentionProblem& problem) const override { return PlanBytesFor(problem); }

  absl::Status Launch(std::span<const AttentionProblem* const> problems, const PlanMemory& plan,
                      Stream& stream) override {
    planner_.Begin(plan);
    for (const AttentionProblem* problem : problems) {
      const Request request = RequestOf(*problem);
      const Request* uploaded = planner_.Put<Request>({&request, 1});
      for (int64_t i = 0; i < (problem->packed() ? problem->batch : 1); ++i) {
        planner_.Attend(request, SegmentOf(*problem, uploaded, i, 0));
      }
    }
    return planner_.Launch(stream);
  }

 private:
  Planner planner_;
};

class MfmaPagedAttention final : public PagedAttentionKernel {
 public:
  MfmaPagedAttention(Launcher& launcher, std::span<std::byte> scratch)
      : planner_(launcher, scratch) {}

  absl::Status Check(const PagedAttentionProblem& problem) const override {
    SW_RETURN_IF_ERROR(CheckCounts(problem.step));
    return CheckAtMost("new tokens x kv_heads", problem.step.keys * problem.step.kv_heads);
  }

  uint32_t ClassOf(const PagedAttentionProblem& problem) const override {
    return ClassFor(problem.step);
  }

  size_t PlanBytes(const PagedAttentionProblem& problem) const override {
    size_t bytes = PlanBytesFor(problem.step);
    for (const CachedSequence& sequence : problem.sequences) {
      bytes += sizeof(Segment) + sequence.pages.size_bytes();
    }
    return bytes;
  }

  absl::Status Launch(std::span<const PagedAttentionProblem* const> problems,
                      const PlanMemory& plan, Stream& stream) override {
    planner_.Begin(plan);
    for (const PagedAttentionProblem* problem : problems) Add(*problem);
    return planner_.Launch(stream);
  }

 private:
  void Add(const PagedAttentionProblem& problem) {
    Request request = RequestOf(problem.step);
    request.pool = problem.pool;
    request.layout = problem.layout;
    request.page_tokens = Divisor::Of(problem.layout.page_tokens);
    request.first_kv_head = problem.first_kv_head;
    request.kv_heads =
        Divisor::Of(std::min(problem.end_kv_head, problem.layout.kv_heads) - problem.first_kv_head);
    const Request* uploaded = planner_.Put<Request>({&request, 1});
    for (size_t i = 0; i < problem.sequences.size(); ++i) {
      const CachedSequence& sequence = problem.sequences[i];
      Segment segment = SegmentOf(problem.step, uploaded, i, sequence.length);
      segment.pages = planner_.Put(sequence.pages);
      segment.first_token = static_cast<int32_t>(sequence.first_token);
      segment.scale *= sequence.key_scale;
      segment.key_scale = sequence.key_scale;
      segment.value_scale = sequence.value_scale;
      planner_.Attend(request, segment);
      segment.rows = static_cast<int32_t>(segment.keys - sequence.length);
      planner_.Append(request, segment);
    }
  }

  Planner planner_;
};

}  // namespace

std::unique_ptr<AttentionKernel> MakeAttention(Launcher& launcher, std::span<std::byte> scratch) {
  return std::make_unique<MfmaAttention>(launcher, scratch);
}

std::unique_ptr<PagedAttentionKernel> MakePagedAttention(Launcher& launcher,
                                                         std::span<std::byte> scratch) {
  return std::make_unique<MfmaPagedAttention>(launcher, scratch);
}

}  // namespace sidewarp::kernels::hip
