#include "kernels/cpu/attention/attention.h"

#include <algorithm>
#include <cstdint>
#include <span>
#include <type_traits>

#include "kernels/cpu/attention/attend_block.h"
#include "kernels/cpu/attention/block.h"
#include "kernels/cpu/attention/pages.h"

namespace sidewarp::kernels::cpu {
namespace {

// Less work than this is done in about the time that waking the pool takes.
constexpr double kLeastPooledMultiplyAdds = 2e6;
constexpr int64_t kLeastPooledAppendElements = int64_t{1} << 18;

// How the two kinds of problem differ.
const AttentionProblem& StepOf(const AttentionProblem* problem) { return *problem; }
const AttentionProblem& StepOf(const PagedAttentionProblem* problem) { return problem->step; }

int64_t CachedKeys(const AttentionProblem&, int64_t) { return 0; }
int64_t CachedKeys(const PagedAttentionProblem& problem, int64_t sequence) {
  return problem.sequences[sequence].length - problem.sequences[sequence].first_token;
}

void Attend(const AttentionProblem& problem, const Block& block, Scratch& scratch) {
  AttendBlock(problem, block, nullptr, scratch);
}
void Attend(const PagedAttentionProblem& problem, Block block, Scratch& scratch) {
  if (block.kv_head < problem.first_kv_head || block.kv_head >= problem.end_kv_head) return;
  const CachedSequence& cached = problem.sequences[block.sequence.index];
  const Pages pages(problem, block.sequence.index);
  AttentionProblem scaled = problem.step;
  scaled.scale *= cached.key_scale;
  scaled.value_scale *= cached.value_scale;
  block.sequence.keys += cached.length;
  AttendBlock(scaled, block, &pages, scratch);
}

template <class Problem>
bool WorthWakingThePool(std::span<const Problem* const> problems) {
  // Fetching a key costs about as much as this many rows do; starting a row, as this many keys.
  constexpr double kOverhead = 8;
  double multiply_adds = 0;
  for (const Problem* problem : problems) {
    const AttentionProblem& step = StepOf(problem);
    for (int64_t i = 0; i < step.batch; ++i) {
      const Sequence sequence = SequenceOf(step, i);
      if (sequence.queries == 0) continue;
      const double rows = static_cast<double>(sequence.queries) * step.heads;
      const auto keys = static_cast<double>(sequence.keys + CachedKeys(*problem, i));
      multiply_adds += (rows + kOverhead * step.kv_heads) * (keys + kOverhead) *
                       (step.head_dim + step.value_dim);
      if (multiply_adds >= kLeastPooledMultiplyAdds) return true;
    }
  }
  return false;
}

template <class Problem>
class Attention final : public Kernel<Problem> {
 public:
  explicit Attention(hwy::ThreadPool& pool)
      : pool_(pool), scratch_(std::make_unique_for_overwrite<Scratch[]>(pool.NumWorkers())) {}

  absl::Status Check(const Problem&) const override { return absl::OkStatus(); }
  uint32_t ClassOf(const Problem&) const override { return 0; }
  size_t PlanBytes(const Problem&) const override { return sizeof(int64_t); }

  absl::Status Launch(std::span<const Problem* const> problems, const PlanMemory& plan,
                      Stream&) override {
    if constexpr (std::is_same_v<Problem, PagedAttentionProblem>) {
      for (const Problem* problem : problems) Append(*problem);
    }

    // The launch's blocks are numbered through; each problem's end where the next one's start.
    const std::span starts(reinterpret_cast<int64_t*>(plan.host), problems.size());
    int64_t blocks = 0;
    for (size_t i = 0; i < problems.size(); ++i) {
      starts[i] = blocks;
      blocks += BlockCount(StepOf(problems[i]));
    }

    const auto attend = [&](uint64_t task, size_t worker) {
      const auto number = static_cast<int64_t>(task);
      const auto start = std::ranges::upper_bound(starts, number) - 1;
      const Problem& problem = *problems[start - starts.begin()];
      const Block block = BlockOf(StepOf(&problem), number - *start);
      if (block.rows > 0) Attend(problem, block, scratch_[worker]);
    };
    RunTasks(blocks, WorthWakingThePool(problems), attend);
    return absl::OkStatus();
  }

 private:
  void Append(const PagedAttentionProblem& problem) {
    const AttentionProblem& step = problem.step;
    const int64_t elements = step.keys * step.kv_heads * (step.head_dim + step.value_dim);
    RunTasks(step.keys, elements >= kLeastPooledAppendElements,
             [&](uint64_t token, size_t) { AppendToken(problem, static_cast<int64_t>(token)); });
  }

  template <class Task>
  void RunTasks(int64_t count, bool pooled, const Task& task) {
    if (pooled) return pool_.Run(0, count, task);
    for (int64_t number = 0; number < count; ++number) task(number, 0);
  }

  hwy::ThreadPool& pool_;
  const std::unique_ptr<Scratch[]> scratch_;  // One for each worker.
};

}  // namespace

std::unique_ptr<AttentionKernel> MakeAttention(hwy::ThreadPool& pool) {
  return std::make_unique<Attention<AttentionProblem>>(pool);
}

std::unique_ptr<PagedAttentionKernel> MakePagedAttention(hwy::ThreadPool& pool) {
  return std::make_unique<Attention<PagedAttentionProblem>>(pool);
}

}  // namespace sidewarp::kernels::cpu
