#include "kernels/wave/lookup/sweep_planner.h"

#include <utility>

#include "kernels/row_cache.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::kernels::wave::lookup {
namespace {

void CountCachedIds(const LookupProblem& problem) {
  const int64_t* offsets = problem.host_offsets.data();
  for (const LookupFeature& feature : problem.features) {
    const int64_t* const next = offsets + feature.BagCount(problem.batch);
    if (feature.table.cache != nullptr) feature.table.cache->CountIds(*next - *offsets);
    offsets = next;
  }
}

}  // namespace

absl::Status SweepCaches(std::span<const LookupProblem* const> problems, Backend& backend,
                         Stream& stream) {
  const int waves = kThreads / backend.wave_size;
  SweepArguments arguments = {};
  int blocks = 0;
  for (const LookupProblem* problem : problems) {
    for (const LookupFeature& feature : problem->features) {
      const TableView& table = feature.table;
      const RowCache::Sweep sweep = table.cache ? table.cache->TakeSweep() : RowCache::Sweep();
      if (sweep.set_count == 0) continue;
      if (arguments.sweep_count == SweepArguments::kMaxSweeps) {
        SW_RETURN_IF_ERROR(backend.sweep(arguments, std::exchange(blocks, 0), stream));
        arguments.sweep_count = 0;
      }
      const auto sets = static_cast<int32_t>(sweep.set_count);
      arguments.sweeps[arguments.sweep_count++] = {
          .rows = static_cast<const std::byte*>(table.rows),
          .row_bytes = table.row_bytes(),
          .cache = table.cache->view(),
          .first_set = sweep.first_set,
          .set_count = sets,
          .first_block = blocks};
      blocks += (sets + waves - 1) / waves;
    }
  }
  // Only now, or a cache that is named twice could have a set in two sweeps of one launch.
  for (const LookupProblem* problem : problems) CountCachedIds(*problem);
  return blocks == 0 ? absl::OkStatus() : backend.sweep(arguments, blocks, stream);
}

}  // namespace sidewarp::kernels::wave::lookup
