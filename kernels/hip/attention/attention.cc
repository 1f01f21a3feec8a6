#include "kernels/hip/attention/attention.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "kernels/attention_planning.h"
#include "kernels/hip/attention/planner.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::kernels::hip {
namespace {

// Decodes are a class apart, so that they never wait in one launch with a prompt.
uint32_t ClassFor(const AttentionProblem& problem) {
  return MostRows(problem) > kMaxDecodeRows ? 1 : 0;
}

// Without the append and the pages.
size_t PlanBytesFor(const AttentionProblem& problem) {
  const int64_t sequences = problem.packed() ? problem.batch : 1;
  const int64_t cut =
      problem.queries * (problem.heads / problem.kv_heads) / kLeastRowsOfTwoSegments;
  return alignof(Request) + sizeof(Request) +
         sizeof(Segment) * (sequences + std::min(sequences, cut));
}

Segment SegmentOf(const AttentionProblem& problem, const Request* request, size_t sequence,
                  int64_t cached) {
  const SequenceExtent extent = ExtentOf(problem, sequence, cached);
  return {.request = request,
          .position = extent.position,
          .window = extent.window,
          .sequences = problem.packed() ? 1 : static_cast<int32_t>(problem.batch),
          .first_query = extent.first_query,
          .first_key = extent.first_key,
          .keys = extent.keys,
          .rows = extent.queries * (problem.heads / problem.kv_heads),
          .scale = problem.scale,
          .value_scale = problem.value_scale};
}

class MfmaAttention final : public AttentionKernel {
 public:
  MfmaAttention(Launcher& launcher, std::span<std::byte> scratch) : planner_(launcher, scratch) {}

  absl::Status Check(const AttentionProblem& problem) const override {
    SW_RETURN_IF_ERROR(CheckCounts("hip", problem));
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
      const auto request = ProblemFieldsOf<Request>(*problem);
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
    return CheckCounts("hip", problem);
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
    auto request = ProblemFieldsOf<Request>(problem.step);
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
