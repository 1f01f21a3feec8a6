#include "kernels/cpu/attention/attention.h"

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "kernels/cpu/attention/attend_block.h"
#include "kernels/cpu/attention/block.h"
#include "kernels/cpu/attention/pages.h"

namespace sidewarp::kernels::cpu {
namespace {

// Less work than this is done in about the time that waking the pool takes.
constexpr double kLeastPooledMultiplyAdds = 2e6;
constexpr int64_t kLeastPooledAppendElements = int64_t{1} << 18;
// With more blocks than this for each thread, whole ones keep them all busy.
constexpr size_t kBlocksToBalance = 4;

// How the two kinds of problem differ.
const AttentionProblem& StepOf(const AttentionProblem* problem) { return *problem; }
const AttentionProblem& StepOf(const PagedAttentionProblem* problem) { return problem->step; }

int64_t CachedKeys(const AttentionProblem&, int64_t) { return 0; }
int64_t CachedKeys(const PagedAttentionProblem& problem, int64_t sequence) {
  return problem.sequences[sequence].length - problem.sequences[sequence].first_token;
}

using UseBlock = absl::FunctionRef<void(const BlockInput&)>;

void WithInput(const AttentionProblem& problem, const Block& block, UseBlock use) {
  use({problem, block, nullptr});
}
void WithInput(const PagedAttentionProblem& problem, Block block, UseBlock use) {
  if (block.kv_head < problem.first_kv_head || block.kv_head >= problem.end_kv_head) return;
  const CachedSequence& cached = problem.sequences[block.sequence.index];
  const Pages pages(problem, block.sequence.index);
  AttentionProblem scaled = problem.step;
  scaled.scale *= cached.key_scale;
  scaled.value_scale *= cached.value_scale;
  block.sequence.keys += cached.length;
  use({scaled, block, &pages});
}

// A launch's blocks, numbered through: each problem's end where the next one's start.
template <class Problem>
class LaunchBlocks {
 public:
  LaunchBlocks(std::span<const Problem* const> problems, const PlanMemory& plan)
      : problems_(problems), starts_(reinterpret_cast<int64_t*>(plan.host), problems.size()) {
    for (size_t i = 0; i < problems.size(); ++i) {
      starts_[i] = count_;
      count_ += BlockCount(StepOf(problems[i]));
    }
  }

  int64_t count() const { return count_; }

  // Passes over a block that has nothing to do.
  void With(int64_t number, UseBlock use) const {
    const auto start = std::ranges::upper_bound(starts_, number) - 1;
    const Problem& problem = *problems_[start - starts_.begin()];
    const Block block = BlockOf(StepOf(&problem), number - *start);
    if (block.rows > 0) WithInput(problem, block, use);
  }

 private:
  const std::span<const Problem* const> problems_;
  const std::span<int64_t> starts_;
  int64_t count_ = 0;
};

size_t PartCount(const BlockInput& input) { return KeyParts(input.problem, input.block).count(); }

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
  explicit Attention(ThreadPool& pool)
      : pool_(pool),
        scratch_(std::make_unique_for_overwrite<Scratch[]>(pool.size())),
        parts_left_(kBlocksToBalance * pool.size()),
        results_(std::make_unique_for_overwrite<PartResults[]>(parts_left_.size())) {
    parts_.reserve(parts_left_.size() * KeyParts::kMaxCount);
  }

  absl::Status Check(const Problem&) const override { return absl::OkStatus(); }
  uint32_t ClassOf(const Problem&) const override { return 0; }
  size_t PlanBytes(const Problem&) const override { return sizeof(int64_t); }

  absl::Status Launch(std::span<const Problem* const> problems, const PlanMemory& plan,
                      Stream&) override {
    if constexpr (std::is_same_v<Problem, PagedAttentionProblem>) {
      for (const Problem* problem : problems) Append(*problem);
    }
    const LaunchBlocks<Problem> blocks(problems, plan);
    const bool pooled = WorthWakingThePool(problems);
    if (pooled && std::cmp_less_equal(blocks.count(), parts_left_.size())) {
      ShareOutParts(blocks);
    } else {
      ShareOutBlocks(blocks, pooled);
    }
    return absl::OkStatus();
  }

 private:
  struct Part {
    int64_t block;
    size_t number;
  };

  void AttendAlone(const BlockInput& input, size_t worker) {
    const size_t parts = PartCount(input);
    if (parts == 1) return AttendWhole(input, scratch_[worker]);
    for (size_t p = 0; p < parts; ++p) AttendPart(input, p, scratch_[worker], results_[worker]);
    MergeParts(input, results_[worker], scratch_[worker]);
  }

  void ShareOutBlocks(const LaunchBlocks<Problem>& blocks, bool pooled) {
    pool_.Run(blocks.count(), pooled, [&](size_t block, size_t worker) {
      blocks.With(static_cast<int64_t>(block),
                  [&](const BlockInput& input) { AttendAlone(input, worker); });
    });
  }

  // Whoever finishes a block's last part merges them.
  void ShareOutParts(const LaunchBlocks<Problem>& blocks) {
    parts_.clear();
    for (int64_t block = 0; block < blocks.count(); ++block) {
      blocks.With(block, [&](const BlockInput& input) {
        const size_t parts = PartCount(input);
        parts_left_[block] = parts;
        for (size_t p = 0; p < parts; ++p) parts_.push_back({block, p});
      });
    }
    pool_.Run(parts_.size(), /*shared=*/true, [&](size_t task, size_t worker) {
      const Part part = parts_[task];
      blocks.With(part.block, [&](const BlockInput& input) {
        if (PartCount(input) == 1) return AttendWhole(input, scratch_[worker]);
        PartResults& results = results_[part.block];
        AttendPart(input, part.number, scratch_[worker], results);
        if (--parts_left_[part.block] == 0) MergeParts(input, results, scratch_[worker]);
      });
    });
  }

  void Append(const PagedAttentionProblem& problem) {
    const AttentionProblem& step = problem.step;
    const int64_t elements = step.keys * step.kv_heads * (step.head_dim + step.value_dim);
    pool_.Run(step.keys, elements >= kLeastPooledAppendElements,
              [&](size_t token, size_t) { AppendToken(problem, static_cast<int64_t>(token)); });
  }

  ThreadPool& pool_;
  const std::unique_ptr<Scratch[]> scratch_;      // One for each worker.
  std::vector<std::atomic<size_t>> parts_left_;   // For each block whose parts are shared out.
  const std::unique_ptr<PartResults[]> results_;  // Likewise, or else for each worker.
  std::vector<Part> parts_;
};

}  // namespace

std::unique_ptr<AttentionKernel> MakeAttention(ThreadPool& pool) {
  return std::make_unique<Attention<AttentionProblem>>(pool);
}

std::unique_ptr<PagedAttentionKernel> MakePagedAttention(ThreadPool& pool) {
  return std::make_unique<Attention<PagedAttentionProblem>>(pool);
}

}  // namespace sidewarp::kernels::cpu
