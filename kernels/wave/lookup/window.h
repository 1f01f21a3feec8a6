// Turns ids into rows: the only code that reads a client's ids.
#ifndef SIDEWARP_KERNELS_WAVE_LOOKUP_WINDOW_H_
#define SIDEWARP_KERNELS_WAVE_LOOKUP_WINDOW_H_

#include "kernels/wave/lookup/tile.h"

namespace sidewarp::kernels::wave::lookup {

// Consecutive ids after they have been checked, in shared memory.
struct Window {
  static constexpr intptr_t kSkipped = -1;
  static constexpr int kSlack = 8;  // So many slots past the last id may be read, and ignored.

  intptr_t row[kWindowIds + kSlack];  // An address, or kSkipped. Before it is checked, the id.
  float weight[kWindowIds + kSlack];  // 0 where the row is skipped.
  // Over all of the block's windows.
  LookupReport found;
  uint64_t skipped_runs;  // 0 if no id was skipped.
};

static_assert(kWindowIds % kThreads == 0);
inline constexpr int kThreadSlots = kWindowIds / kThreads;

// Reads the thread's slots among the first `count`. Volatile, so that the value which is checked
// is the value which is used.
template <class Stored, class T>
SW_WAVE_FN void ReadSlots(const volatile Stored* from, int count, T (&to)[kThreadSlots]) {
  Stored values[kThreadSlots] = {};
#pragma unroll
  for (int i = 0; i < kThreadSlots; ++i) {
    const int slot = i * kThreads + ThreadIndex();
    if (slot < count) values[i] = from[slot];
  }
#pragma unroll
  for (int i = 0; i < kThreadSlots; ++i) to[i] = values[i];
}

#ifndef SW_PF
#define SW_PF kPrefetchBytes
#endif
SW_WAVE_FN void PrefetchRow(const std::byte* row, int bytes) {
  const auto begin = reinterpret_cast<intptr_t>(row);
#pragma unroll 1
  for (intptr_t at = begin & -SW_PF; at < begin + bytes; at += SW_PF) {
    Prefetch(reinterpret_cast<const void*>(at));
  }
}

// Puts `count` of the problem's `all_ids` from `begin` on, and their weights, into `window`. They
// may be in host memory, so they are read side by side and in one round trip. The whole block calls
// this.
SW_WAVE_FN void LoadIds(const ProblemPlan& problem, const FeaturePlan& feature, const void* all_ids,
                        int64_t begin, int count, Window& window) {
  const float* const all_weights = problem.weights;
  const bool narrow = problem.id_dtype == DType::kInt32;
  const std::byte* const rows = feature.rows;
  const uint64_t prefetched_rows = feature.prefetch ? feature.row_count : 0;
  const auto row_bytes = static_cast<int>(feature.row_bytes());

  float weights[kThreadSlots];
#pragma unroll
  for (float& weight : weights) weight = 1;
  if (all_weights != nullptr) ReadSlots(all_weights + begin, count, weights);
  int64_t ids[kThreadSlots];
  if (narrow) {
    ReadSlots(static_cast<const int32_t*>(all_ids) + begin, count, ids);
  } else {
    ReadSlots(static_cast<const int64_t*>(all_ids) + begin, count, ids);
  }
#pragma unroll
  for (int i = 0; i < kThreadSlots; ++i) {
    const int slot = i * kThreads + ThreadIndex();
    if (slot >= count) break;
    if (static_cast<uint64_t>(ids[i]) < prefetched_rows)
      PrefetchRow(rows + ids[i] * row_bytes, row_bytes);
    window.row[slot] = ids[i];
    window.weight[slot] = weights[i];
  }
}

// Adds the lanes that vote to `count`. The whole wave calls this.
SW_WAVE_FN void CountVotes(bool vote, uint64_t& count) {
  const uint64_t votes = Ballot(vote);
  if (votes != 0 && LaneIndex() == 0) AtomicAdd(&count, CountOnes(votes));
}

// The address of the row of a `wanted` id in a table with keys or a cache, or kSkipped. The whole
// wave calls this.
SW_WAVE_FN intptr_t FindIndirectRow(const Tile& tile, int64_t id, bool wanted, Window& window) {
  const Indirection& table = *tile.indirection;
  int64_t row = wanted ? id : kNoRow;
  if (table.keys.slots != nullptr) {
    if (wanted) row = FindKey(table.keys, id).row;
    CountVotes(wanted && row == kNoRow, window.found.unknown_ids);
  }
  const bool in_table = static_cast<uint64_t>(row) < static_cast<uint64_t>(tile.feature.row_count);
  const std::byte* address = in_table ? tile.feature.rows + row * tile.row_bytes : nullptr;
  if (table.cache.entries != nullptr) {
    int way = 0;
    if (in_table) {
      CacheEntry& stored = EntryOf(table.cache, row);
      const CacheEntry entry = stored;
      // Uses at the same moment count as one, which spares the hottest rows a queue of atomics.
      if (tile.reports && entry.uses != UINT8_MAX) stored.uses = entry.uses + 1;
      way = entry.way;
      if (way != 0) address = CopyIn(table.cache, row, way, tile.row_bytes);
    }
    CountVotes(way != 0, window.found.cache_hits);
    CountVotes(in_table && way == 0, window.found.cache_misses);
  }
  return in_table ? reinterpret_cast<intptr_t>(address) : Window::kSkipped;
}

// Turns the `count` ids that LoadIds has put into `window` into rows. The whole block calls this.
SW_WAVE_FN void CheckIds(const Tile& tile, int64_t begin, int count, Window& window) {
  const FeaturePlan& feature = tile.feature;
#pragma unroll 1
  for (int slot = ThreadIndex(); slot - LaneIndex() < count; slot += kThreads) {
    const int64_t id = window.row[slot];
    const bool wanted =
        slot < count && !(tile.problem.has_padding && id == tile.problem.padding_id);
    intptr_t row = Window::kSkipped;
    if (feature.indirect) {
      row = FindIndirectRow(tile, id, wanted, window);
    } else if (wanted && static_cast<uint64_t>(id) < static_cast<uint64_t>(feature.row_count)) {
      row = reinterpret_cast<intptr_t>(feature.rows + id * tile.row_bytes);
    }
    window.row[slot] = row;
    if (Ballot(slot < count && row < 0) == 0) continue;

    if (row < 0) window.weight[slot] = 0;
    const bool keyed = feature.indirect && tile.indirection->keys.slots != nullptr;
    const uint64_t bad = Ballot(wanted && row < 0 && !keyed);
    if (LaneIndex() != 0) continue;
    AtomicAdd(&window.skipped_runs, 1);
    if (bad == 0) continue;
    AtomicMin(&window.found.bad.first_position, begin + slot + LowestOne(bad));
    AtomicAdd(&window.found.bad.count, CountOnes(bad));
  }
}

// How many of the window's slots [begin, end) hold a row.
SW_WAVE_FN int CountRows(const Window& window, int begin, int end) {
  int count = end - begin;
  if (window.skipped_runs == 0) return count;
#pragma unroll 1
  for (int slot = begin; slot < end; ++slot) count -= window.row[slot] < 0;
  return count;
}

}  // namespace sidewarp::kernels::wave::lookup

#endif  // SIDEWARP_KERNELS_WAVE_LOOKUP_WINDOW_H_
