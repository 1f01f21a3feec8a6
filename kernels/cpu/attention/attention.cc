#include "kernels/cpu/attention/attention.h"

#include <algorithm>
#include <cstdint>
#include <span>

#include "kernels/cpu/attention/attend_block.h"
#include "kernels/cpu/attention/block.h"

namespace sidewarp::kernels::cpu {
namespace {

// Less work than this is done in about the time that waking the pool takes.
constexpr double kLeastPooledMultiplyAdds = 2e6;

bool WorthWakingThePool(std::span<const AttentionProblem* const> problems) {
  // Fetching a key costs about as much as this many rows do; starting a row, as this many keys.
  constexpr double kOverhead = 8;
  double multiply_adds = 0;
  for (const AttentionProblem* problem : problems) {
    for (int64_t i = 0; i < problem->batch; ++i) {
      const Sequence sequence = SequenceOf(*problem, i);
      const double rows = static_cast<double>(sequence.queries) * problem->heads;
      multiply_adds += (rows + kOverhead * problem->kv_heads) *
                       (static_cast<double>(sequence.keys) + kOverhead) *
                       (problem->head_dim + problem->value_dim);
      if (multiply_adds >= kLeastPooledMultiplyAdds) return true;
    }
  }
  return false;
}

class Attention final : public AttentionKernel {
 public:
  explicit Attention(hwy::ThreadPool& pool)
      : pool_(pool), scratch_(std::make_unique_for_overwrite<Scratch[]>(pool.NumWorkers())) {}

  absl::Status Check(const AttentionProblem&) const override { return absl::OkStatus(); }
  uint32_t ClassOf(const AttentionProblem&) const override { return 0; }
  size_t PlanBytes(const AttentionProblem&) const override { return sizeof(int64_t); }

  absl::Status Launch(std::span<const AttentionProblem* const> problems, const PlanMemory& plan,
                      Stream&) override {
    // The launch's blocks are numbered through; each problem's end where the next one's start.
    const std::span starts(reinterpret_cast<int64_t*>(plan.host), problems.size());
    int64_t blocks = 0;
    for (size_t i = 0; i < problems.size(); ++i) {
      starts[i] = blocks;
      blocks += BlockCount(*problems[i]);
    }

    const auto attend = [&](uint64_t task, size_t worker) {
      const auto number = static_cast<int64_t>(task);
      const auto start = std::ranges::upper_bound(starts, number) - 1;
      const AttentionProblem& problem = *problems[start - starts.begin()];
      const Block block = BlockOf(problem, number - *start);
      if (block.rows > 0) AttendBlock(problem, block, scratch_[worker]);
    };
    if (WorthWakingThePool(problems)) {
      pool_.Run(0, blocks, attend);
    } else {
      for (int64_t task = 0; task < blocks; ++task) attend(task, 0);
    }
    return absl::OkStatus();
  }

 private:
  hwy::ThreadPool& pool_;
  const std::unique_ptr<Scratch[]> scratch_;  // One for each worker.
};

}  // namespace

std::unique_ptr<AttentionKernel> MakeAttention(hwy::ThreadPool& pool) {
  return std::make_unique<Attention>(pool);
}

}  // namespace sidewarp::kernels::cpu
