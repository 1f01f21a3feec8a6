#include "kernels/cuda/mma/kernels.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::kernels::mma {
namespace {

static_assert(kMaxCachedTokens <= kMaxCount);

absl::Status CheckAtMost(std::string_view field, int64_t value, int64_t most) {
  if (value <= most) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat(field, " is ", value, "; the cuda backend takes at most ", most));
}

absl::Status CheckCounts(const AttentionProblem& problem) {
  const int64_t batch = problem.packed() ? 1 : problem.batch;
  SW_RETURN_IF_ERROR(CheckAtMost("keys", problem.keys, kMaxCount));
  SW_RETURN_IF_ERROR(CheckAtMost("queries", problem.queries, kMaxCount));
  SW_RETURN_IF_ERROR(CheckAtMost("batch", batch, kMaxCount));
  SW_RETURN_IF_ERROR(CheckAtMost("batch x queries", batch * problem.queries, kMaxCount));
  return CheckAtMost("batch x queries x heads", batch * problem.queries * problem.heads, kMaxCount);
}

// Decodes are a class apart, so that they never wait in one launch with a prompt.
uint32_t ClassFor(const AttentionProblem& problem, DType stored) {
  int64_t queries = problem.packed() ? 0 : problem.queries;
  for (size_t i = 1; i < problem.query_starts.size(); ++i) {
    queries = std::max(queries, problem.query_starts[i] - problem.query_starts[i - 1]);
  }
  return TilingFor(stored, std::max(problem.head_dim, problem.value_dim),
                   queries * (problem.heads / problem.kv_heads));
}

Strided InBytes(const void* data, DType dtype, int64_t sequence, int64_t token, int64_t head) {
  const auto size = static_cast<int64_t>(SizeOf(dtype));
  return {static_cast<std::byte*>(const_cast<void*>(data)), sequence * size, token * size,
          head * size};
}

template <class Pointer>
Strided InBytes(const HeadTensor<Pointer>& tensor, DType dtype) {
  return InBytes(tensor.data, dtype, tensor.batch_stride, tensor.token_stride, tensor.head_stride);
}

// What holds for all sequences of a problem.
Segment DescribeProblem(const AttentionProblem& problem) {
  const AttentionMask mask = problem.mask.value_or(AttentionMask{});
  return {{.scale = problem.scale, .key_scale = 1, .value_scale = problem.value_scale},
          {.kv_heads = Divisor::Of(problem.kv_heads),
           .group = Divisor::Of(problem.heads / problem.kv_heads),
           .head_dim = problem.head_dim,
           .value_dim = problem.value_dim,
           .softcap = problem.softcap,
           .q = InBytes(problem.q, problem.dtype),
           .k = InBytes(problem.k, problem.dtype),
           .v = InBytes(problem.v, problem.dtype),
           .out = InBytes(problem.out, problem.out_dtype()),
           .lse = InBytes(problem.lse, DType::kFloat32, problem.heads * problem.queries, 1,
                          problem.queries),
           .mask = InBytes(mask.data, mask.dtype, mask.batch_stride, mask.query_stride,
                           mask.head_stride),
           .mask_key_stride = mask.key_stride * static_cast<int64_t>(SizeOf(mask.dtype)),
           .alibi_slopes = problem.alibi_slopes.value_or(nullptr),
           .sinks = problem.sinks.value_or(nullptr),
           .dtype = problem.dtype,
           .stored_dtype = problem.dtype,
           .out_dtype = problem.out_dtype(),
           .mask_dtype = mask.dtype,
           .round_mode = problem.round_mode}};
}

void SetLengths(const AttentionProblem& problem, int64_t queries, int64_t keys, Segment& segment) {
  segment.queries = static_cast<int32_t>(queries);
  segment.keys = segment.stored_keys = static_cast<int32_t>(keys);
  segment.position = problem.q_offset.value_or(keys - queries);
  const auto near = [&](int64_t key) {
    return static_cast<int32_t>(std::clamp(key, -queries, keys));
  };
  segment.window = {
      near(problem.window_left ? segment.position - *problem.window_left : -queries),
      near(problem.window_right ? segment.position + *problem.window_right + 1 : keys)};
}

// One sequence of a packed problem, whose keys follow `cached` others.
Segment DescribeSequence(const AttentionProblem& problem, Segment segment, size_t sequence,
                         int64_t cached) {
  const int64_t first_query = problem.query_starts[sequence];
  const int64_t first_key = problem.key_starts[sequence];
  SetLengths(problem, problem.query_starts[sequence + 1] - first_query,
             cached + problem.key_starts[sequence + 1] - first_key, segment);
  segment.first_query = static_cast<int32_t>(first_query);
  segment.first_key = static_cast<int32_t>(first_key);
  return segment;
}

// Of the rows that the keys and values are read from.
void SetStrides(int64_t key_stride, int64_t value_stride, Segment& segment) {
  segment.key_stride = key_stride;
  segment.value_stride = value_stride;
  segment.whole_pieces =
      static_cast<uint64_t>(key_stride | value_stride) < uint64_t{1} << 24 &&
      (segment.head_dim | segment.value_dim) * SizeOf(segment.stored_dtype) % 16 == 0;
}

class MmaAttention final : public AttentionKernel {
 public:
  explicit MmaAttention(Backend backend) : planner_(std::move(backend)) {}

  absl::Status Check(const AttentionProblem& problem) const override {
    return CheckCounts(problem);
  }

  uint32_t ClassOf(const AttentionProblem& problem) const override {
    return ClassFor(problem, problem.dtype);
  }

  size_t PlanBytes(const AttentionProblem& problem) const override {
    return sizeof(ProblemFields) +
           sizeof(SequenceFields) * (problem.packed() ? std::min(problem.batch, kMaxSegments) : 1);
  }

  absl::Status Launch(std::span<const AttentionProblem* const> problems, const PlanMemory& plan,
                      Stream& stream) override {
    planner_.Begin(plan);
    for (const AttentionProblem* problem : problems) {
      Segment segment = DescribeProblem(*problem);
      SetStrides(segment.k.token_stride, segment.v.token_stride, segment);
      segment.whole_pieces &= segment.k.IsAligned(16) && segment.v.IsAligned(16);
      if (problem->packed()) {
        for (int64_t i = 0; i < problem->batch; ++i) {
          if (i > 0 && i % kMaxSegments == 0) {
            planner_.EndProblem(0, problem->kv_heads);
            SW_RETURN_IF_ERROR(planner_.LaunchAndStartOver(stream));
          }
          planner_.Add(DescribeSequence(*problem, segment, i, 0));
        }
      } else {
        SetLengths(*problem, problem->queries, problem->keys, segment);
        planner_.Add(segment, static_cast<int32_t>(problem->batch));
      }
      planner_.EndProblem(0, problem->kv_heads);
    }
    return planner_.Launch(stream);
  }

 private:
  // A packed problem with more takes the plan in turns. Each of its sequences is cut by itself.
  static constexpr int64_t kMaxSegments =
      (PlanMemory::kProblemBytes - sizeof(ProblemFields)) / sizeof(SequenceFields);

  Planner planner_;
};

class MmaPagedAttention final : public PagedAttentionKernel {
 public:
  explicit MmaPagedAttention(Backend backend) : planner_(std::move(backend)) {}

  absl::Status Check(const PagedAttentionProblem& problem) const override {
    SW_RETURN_IF_ERROR(CheckCounts(problem.step));
    return CheckAtMost("new tokens x kv_heads", problem.step.keys * problem.step.kv_heads,
                       kMaxCount);
  }

  uint32_t ClassOf(const PagedAttentionProblem& problem) const override {
    return ClassFor(problem.step, problem.layout.dtype);
  }

  size_t PlanBytes(const PagedAttentionProblem& problem) const override {
    size_t bytes = sizeof(ProblemFields) + alignof(ProblemFields);
    for (const CachedSequence& sequence : problem.sequences) {
      bytes += 2 * sizeof(SequenceFields) + sequence.pages.size_bytes();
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
    const PageLayout& layout = problem.layout;
    Segment common = DescribeProblem(problem.step);
    common.stored_dtype = layout.dtype;
    SetStrides(layout.key_row_bytes, layout.value_row_bytes, common);
    common.pages = {.pool = problem.pool,
                    .page_tokens = Divisor::Of(layout.page_tokens),
                    .page_heads = Divisor::Of(layout.page_heads),
                    .block_pages = layout.block_pages(),
                    .key_row_bytes = layout.key_row_bytes,
                    .value_row_bytes = layout.value_row_bytes};
    for (size_t i = 0; i < problem.sequences.size(); ++i) {
      const CachedSequence& sequence = problem.sequences[i];
      Segment segment = DescribeSequence(problem.step, common, i, sequence.length);
      segment.stored_keys = static_cast<int32_t>(sequence.length);
      segment.scale *= sequence.key_scale;
      segment.key_scale = sequence.key_scale;
      segment.value_scale = sequence.value_scale;
      segment.first_paged_token = static_cast<int32_t>(sequence.first_token);
      segment.page_numbers_at = planner_.AddPageNumbers(sequence.pages);
      planner_.Add(segment);
    }
    planner_.EndProblem(problem.first_kv_head, std::min(problem.end_kv_head, layout.kv_heads));
  }

  Planner planner_;
};

}  // namespace

std::unique_ptr<AttentionKernel> MakeAttention(Backend backend) {
  return std::make_unique<MmaAttention>(std::move(backend));
}

std::unique_ptr<PagedAttentionKernel> MakePagedAttention(Backend backend) {
  return std::make_unique<MmaPagedAttention>(std::move(backend));
}

}  // namespace sidewarp::kernels::mma
