#include "kernels/cpu/lookup/lookup.h"

#include <algorithm>
#include <ranges>
#include <vector>

#include "kernels/cpu/lookup/pool_bags.h"

namespace sidewarp::kernels::cpu {
namespace {

// Work is counted in bytes of rows, read or written. A row costs at least a cache line.
constexpr int64_t kMinRowCost = 64;
// Tens of microseconds: long enough for prefetching to pay, short enough to balance the threads.
constexpr int64_t kRunCost = 256 << 10;
// Less than this is done before sleeping threads would have woken.
constexpr int64_t kThreadedCost = 512 << 10;

class CpuLookup final : public LookupKernel {
 public:
  explicit CpuLookup(ThreadPool& pool) : pool_(pool), scratch_(pool.size()) {}

  absl::Status Check(const LookupProblem&) const override { return absl::OkStatus(); }
  uint32_t ClassOf(const LookupProblem&) const override { return 0; }
  size_t PlanBytes(const LookupProblem&) const override { return 0; }

  absl::Status Launch(std::span<const LookupProblem* const> problems, const PlanMemory&,
                      Stream&) override {
    runs_.clear();
    int64_t cost = 0;
    for (const LookupProblem* problem : problems) cost += AddRuns(*problem);

    pool_.Run(runs_.size(), cost >= kThreadedCost,
              [this](size_t i, size_t worker) { Pool(runs_[i], worker); });
    return absl::OkStatus();
  }

 private:
  // Cuts each feature's bags into runs of about kRunCost, and returns the cost of them all. A bag
  // is never cut, so its bits do not depend on the threads.
  int64_t AddRuns(const LookupProblem& problem) {
    int64_t width = 0;
    for (const LookupFeature& feature : problem.features) width += feature.table.dim;

    int64_t cost = 0;
    BagRun run = {.problem = &problem, .offsets = problem.host_offsets.data(), .out_stride = width};
    for (const LookupFeature& feature : problem.features) {
      const bool pooled = feature.pooling != Pooling::kNone;
      const int64_t* const next_offsets = run.offsets + feature.BagCount(problem.batch);
      const int64_t bags = pooled ? next_offsets - run.offsets : *next_offsets - *run.offsets;
      run.feature = &feature;
      if (!pooled) run.out_stride = feature.table.dim;

      const int64_t row_cost = std::max(kMinRowCost, feature.table.row_bytes());
      const auto cost_before = [&](int64_t bag) { return (run.Bound(bag) + bag) * row_cost; };
      for (run.first_bag = 0; run.first_bag < bags; run.first_bag = run.end_bag) {
        const int64_t limit = cost_before(run.first_bag) + kRunCost;
        const auto ends = std::views::iota(run.first_bag + 1, bags);
        const auto end = std::ranges::lower_bound(ends, limit, {}, cost_before);
        run.end_bag = end == ends.end() ? bags : *end;
        runs_.push_back(run);
      }
      cost += cost_before(bags) - cost_before(0);
      run.out_start += (pooled ? 1 : bags) * feature.table.dim;
      run.offsets = next_offsets;
    }
    return cost;
  }

  void Pool(const BagRun& run, size_t worker) {
    const size_t floats = run.feature->table.dim + kScratchSlack;
    if (scratch_[worker].size() < floats) scratch_[worker].resize(floats);
    PoolBags(run, scratch_[worker].data());
  }

  ThreadPool& pool_;
  std::vector<BagRun> runs_;
  std::vector<std::vector<float>> scratch_;  // One for each worker.
};

}  // namespace

std::unique_ptr<LookupKernel> MakeLookup(ThreadPool& pool) {
  return std::make_unique<CpuLookup>(pool);
}

}  // namespace sidewarp::kernels::cpu
