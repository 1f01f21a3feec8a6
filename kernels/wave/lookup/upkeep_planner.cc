#include "kernels/wave/lookup/upkeep_planner.h"

#include <algorithm>
#include <vector>

#include "kernels/row_cache.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::kernels::wave::lookup {
namespace {

// Enough rows in flight for PCIe. More waves would only range over more pages at once.
constexpr int kFetchingWaves = 512;
// So that the turns of a launch can be counted in 32 bits.
constexpr int64_t kMostTurns = int64_t{1} << 24;

// Gathers the plans of one chore into as few launches as hold them.
class Chores {
 public:
  Chores(Chore chore, Backend& backend, Stream& stream) : backend_(backend), stream_(stream) {
    arguments_.chore = chore;
    arguments_.tickets = &backend.counters->upkeep_tickets;
  }

  absl::Status Add(UpkeepPlan plan, int64_t turns) {
    if (arguments_.plan_count == UpkeepArguments::kMaxPlans) SW_RETURN_IF_ERROR(Launch());
    plan.first_block = arguments_.turns;
    arguments_.plans[arguments_.plan_count++] = plan;
    arguments_.turns += static_cast<int32_t>(std::min(turns, kMostTurns));
    return absl::OkStatus();
  }

  absl::Status Launch() {
    if (arguments_.turns == 0) return absl::OkStatus();
    const int block_waves = kThreads / backend_.wave_size;
    const int waves = arguments_.chore == Chore::kFetch ? std::min(arguments_.turns, kFetchingWaves)
                                                        : arguments_.turns;
    const int blocks = (waves + block_waves - 1) / block_waves;
    arguments_.waves = blocks * block_waves;
    SW_RETURN_IF_ERROR(backend_.upkeep(arguments_, blocks, stream_));
    arguments_.plan_count = arguments_.turns = 0;
    return absl::OkStatus();
  }

 private:
  Backend& backend_;
  Stream& stream_;
  UpkeepArguments arguments_ = {};
};

// For the ids from `first_id` to below `end_id`, which are for `table`.
UpkeepPlan PlanFor(const LookupProblem& problem, const TableView& table, int64_t first_id = 0,
                   int64_t end_id = 0) {
  return {.rows = static_cast<const std::byte*>(table.rows),
          .row_bytes = table.row_bytes(),
          .row_count = table.row_count,
          .cache = table.cache->view(),
          .keys = table.keys,
          .ids = static_cast<const std::byte*>(problem.ids) + first_id * SizeOf(problem.id_dtype),
          .id_count = end_id - first_id,
          .id_dtype = problem.id_dtype};
}

absl::Status Sweep(std::span<const LookupProblem* const> problems, Backend& backend,
                   Stream& stream) {
  Chores sweeps(Chore::kSweep, backend, stream);
  for (const LookupProblem* problem : problems) {
    for (const LookupFeature& feature : problem->features) {
      const TableView& table = feature.table;
      const RowCache::Sweep sweep = table.cache ? table.cache->TakeSweep() : RowCache::Sweep();
      if (sweep.set_count == 0) continue;
      UpkeepPlan plan = PlanFor(*problem, table);
      plan.first_set = sweep.first_set;
      SW_RETURN_IF_ERROR(sweeps.Add(plan, sweep.set_count));
    }
  }
  return sweeps.Launch();
}

// A feature with ids enough to invite guests.
struct Use {
  RowCache* cache;
  UpkeepPlan plan;
};

// Counts the problem's ids towards its caches' next sweeps.
void CountIds(const LookupProblem& problem, std::vector<Use>& large_uses) {
  const int64_t* offsets = problem.host_offsets.data();
  for (const LookupFeature& feature : problem.features) {
    const int64_t first_id = *offsets;
    offsets += feature.BagCount(problem.batch);
    RowCache* const cache = feature.table.cache;
    if (cache == nullptr) continue;
    cache->CountIds(*offsets - first_id);
    if (cache->WantsGuests(*offsets - first_id)) {
      large_uses.push_back({cache, PlanFor(problem, feature.table, first_id, *offsets)});
    }
  }
}

absl::Status BringGuests(std::span<const Use> uses, Backend& backend, Stream& stream) {
  Chores invitations(Chore::kInvite, backend, stream);
  for (const Use& use : uses) {
    const int64_t turns = (use.plan.id_count + backend.wave_size - 1) / backend.wave_size;
    SW_RETURN_IF_ERROR(invitations.Add(use.plan, turns));
  }
  SW_RETURN_IF_ERROR(invitations.Launch());

  Chores fetches(Chore::kFetch, backend, stream);
  for (const Use& use : uses) {
    if (use.cache->view().first_tag != use.plan.cache.first_tag) continue;  // It is named twice.
    SW_RETURN_IF_ERROR(fetches.Add(use.plan, use.cache->guest_places() / kTurnGuests));
    use.cache->ExpireGuests();
  }
  return fetches.Launch();
}

}  // namespace

absl::Status PrepareCaches(std::span<const LookupProblem* const> problems, Backend& backend,
                           Stream& stream) {
  static_assert(RowCache::kGuestStep % kTurnGuests == 0);
  static_assert(RowCache::kMostGuests <= kMostTurns * kTurnGuests, "each place must be fetched");
  SW_RETURN_IF_ERROR(Sweep(problems, backend, stream));
  // Only now, or a cache that is named twice could have a set in two sweeps of one launch.
  std::vector<Use> uses;
  for (const LookupProblem* problem : problems) CountIds(*problem, uses);
  return uses.empty() ? absl::OkStatus() : BringGuests(uses, backend, stream);
}

}  // namespace sidewarp::kernels::wave::lookup
