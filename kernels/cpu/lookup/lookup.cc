#include "kernels/cpu/lookup/lookup.h"

#include <algorithm>
#include <vector>

#include "kernels/cpu/lookup/pool_bags.h"

namespace sidewarp::kernels::cpu {
namespace {

// Work is counted in bytes of rows, read or written. A row costs at least a cache line.
constexpr int64_t kMinRowCost = 64;
// Tens of microseconds: long enough for prefetching to pay, short enough to balance the threads.
constexpr int64_t kRunCost = 128 << 10;
// Less than this is done before sleeping threads would have woken.
constexpr int64_t kThreadedCost = 512 << 10;

class CpuLookup final : public LookupKernel {
 public:
  explicit CpuLookup(hwy::ThreadPool& pool) : pool_(pool), scratch_(pool.NumWorkers()) {}

  absl::Status Check(const LookupProblem&) const override { return absl::OkStatus(); }
  uint32_t ClassOf(const LookupProblem&) const override { return 0; }
  size_t PlanBytes(const LookupProblem&) const override { return 0; }

  absl::Status Launch(std::span<const LookupProblem* const> problems, const PlanMemory&,
                      Stream&) override {
    runs_.clear();
    int64_t cost = 0;
    for (const LookupProblem* problem : problems) cost += AddRuns(*problem);

    if (cost < kThreadedCost) {
      for (const BagRun& run : runs_) Pool(run, /*worker=*/0);
    } else {
      pool_.Run(0, runs_.size(), [this](uint64_t i, size_t worker) { Pool(runs_[i], worker); });
    }
    return absl::OkStatus();
  }

 private:
  // Cuts each feature's bags into runs of about kRunCost, and returns the cost of them all. A bag
  // is never cut, so its bits do not depend on the threads.
  int64_t AddRuns(const LookupProblem& problem) {
    int64_t width = 0;
    for (const LookupFeature& feature : problem.features) width += feature.table.dim;

    int64_t cost = 0;
    int64_t column = 0;
    const int64_t* offsets = problem.host_offsets.data();
    for (const LookupFeature& feature : problem.features) {
      const int64_t row_cost = std::max(kMinRowCost, feature.table.row_bytes());
      const auto cost_before = [&](int64_t bag) { return (offsets[bag] + bag) * row_cost; };
      for (int64_t begin = 0; begin < problem.batch;) {
        const int64_t limit = cost_before(begin) + kRunCost;
        int64_t end = begin + 1;
        while (end < problem.batch && cost_before(end) < limit) ++end;
        runs_.push_back({.problem = &problem,
                         .feature = &feature,
                         .offsets = offsets + begin,
                         .bag_count = end - begin,
                         .out_start = begin * width + column,
                         .out_stride = width});
        begin = end;
      }
      cost += cost_before(problem.batch) - cost_before(0);
      column += feature.table.dim;
      offsets += problem.batch;
    }
    return cost;
  }

  void Pool(const BagRun& run, size_t worker) {
    const size_t floats = run.feature->table.dim + kScratchSlack;
    if (scratch_[worker].size() < floats) scratch_[worker].resize(floats);
    PoolBags(run, scratch_[worker].data());
  }

  hwy::ThreadPool& pool_;
  std::vector<BagRun> runs_;
  std::vector<std::vector<float>> scratch_;  // One for each worker.
};

}  // namespace

std::unique_ptr<LookupKernel> MakeLookup(hwy::ThreadPool& pool) {
  return std::make_unique<CpuLookup>(pool);
}

}  // namespace sidewarp::kernels::cpu
