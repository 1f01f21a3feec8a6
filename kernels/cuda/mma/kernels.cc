#include "kernels/cuda/mma/kernels.h"

#include <algorithm>
#include <utility>

#include "kernels/attention_planning.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::kernels::mma {
namespace {

// Decodes are a class apart, so that they never wait in one launch with a prompt.
uint32_t ClassFor(const AttentionProblem& problem, DType stored) {
  return TilingFor(stored, std::max(problem.head_dim, problem.value_dim), MostRows(problem));
}

// What holds for all sequences of a problem.
Segment DescribeProblem(const AttentionProblem& problem) {
  Segment segment = {{.scale = problem.scale, .key_scale = 1, .value_scale = problem.value_scale},
                     ProblemFieldsOf<ProblemFields>(problem)};
  segment.stored_dtype = problem.dtype;
  return segment;
}

Segment DescribeSequence(const AttentionProblem& problem, Segment segment, size_t sequence,
                         int64_t cached) {
  const SequenceExtent extent = ExtentOf(problem, sequence, cached);
  segment.queries = extent.queries;
  segment.keys = segment.stored_keys = extent.keys;
  segment.first_query = extent.first_query;
  segment.first_key = extent.first_key;
  segment.position = extent.position;
  segment.window = extent.window;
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
    return CheckCounts("cuda", problem);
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
        planner_.Add(DescribeSequence(*problem, segment, 0, 0),
                     static_cast<int32_t>(problem->batch));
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
    return CheckCounts("cuda", problem);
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
