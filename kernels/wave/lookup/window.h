// Turns ids into rows: the only code that reads a client's ids.
#ifndef SIDEWARP_KERNELS_WAVE_LOOKUP_WINDOW_H_
#define SIDEWARP_KERNELS_WAVE_LOOKUP_WINDOW_H_

#include <limits>
#include <type_traits>

#include "kernels/wave/lookup/tile.h"

namespace sidewarp::kernels::wave::lookup {

// The rows of a wave's consecutive ids, without those that are skipped. It is in shared memory.
struct Window {
  static constexpr int kSlack = 4;  // So many slots past the last may be read, and ignored.

  intptr_t row[kWindowIds + kSlack];  // An address. Before it is checked, the id.
  float weight[kWindowIds + kSlack];
  uint8_t rows_before[kWindowIds + 4];  // For each id and their end, if any id was skipped.
  uint8_t cuts[kMaxWaveBags + 4];       // Bag i has the rows from cuts[i] to cuts[i + 1].
};

static_assert(kWindowIds % kWaveSize == 0 && kWindowIds <= UINT8_MAX);
inline constexpr int kLaneSlots = kWindowIds / kWaveSize;

// Reads the lane's slots among the first `count`, and gives the others `absent`. Volatile, so that
// the value which is checked is the value which is used.
template <class T>
SW_WAVE_FN void ReadSlots(const volatile T* from, int count, T absent, T (&to)[kLaneSlots]) {
  from += LaneIndex();
  count -= LaneIndex();
#pragma unroll
  for (int i = 0; i < kLaneSlots; ++i)
    to[i] = i * kWaveSize < count ? T{from[int64_t{i} * kWaveSize]} : absent;
}

// Puts `count` ids from `begin` on into `window`. If each is simply a row's number, it puts the
// rows there instead and returns true.
template <class Id>
SW_WAVE_FN bool LoadIds(const Tile& tile, int64_t begin, int count, Window& window) {
  using Unsigned = std::make_unsigned_t<Id>;
  // An id that only looks like the padding id in fewer bits takes the long way, which is right too.
  const Id padding_id = tile.problem.has_padding ? static_cast<Id>(tile.problem.padding_id) : -1;
  Id ids[kLaneSlots];
  ReadSlots<Id>(static_cast<const Id*>(tile.ids) + begin, count, padding_id == 0, ids);
  const auto limit =
      static_cast<Unsigned>(Min<int64_t>(tile.feature.row_count, std::numeric_limits<Id>::max()));
  bool plain = !tile.feature.indirect;
#pragma unroll
  for (const Id id : ids) plain &= static_cast<Unsigned>(id) < limit && id != padding_id;

  intptr_t* const slots = window.row + LaneIndex();
  if (Ballot(!plain) != 0) [[unlikely]] {
#pragma unroll
    for (int i = 0; i < kLaneSlots; ++i) slots[int64_t{i} * kWaveSize] = ids[i];
    return false;
  }
  const std::byte* const rows = tile.feature.rows;
  const uint64_t row_bytes = tile.feature.row_bytes();
#pragma unroll
  for (int i = 0; i < kLaneSlots; ++i) {
    slots[int64_t{i} * kWaveSize] =
        reinterpret_cast<intptr_t>(rows + static_cast<Unsigned>(ids[i]) * row_bytes);
  }
  return true;
}

// The same, with their weights. All may be in host memory, so they are read side by side and in one
// round trip.
SW_WAVE_FN bool LoadIdsAndWeights(const Tile& tile, int64_t begin, int count, Window& window) {
  float weights[kLaneSlots];
#pragma unroll
  for (float& weight : weights) weight = 1;
  if (tile.problem.weights != nullptr)
    ReadSlots(tile.problem.weights + begin, count, 1.0F, weights);
  const bool plain = tile.problem.id_dtype == DType::kInt32
                         ? LoadIds<int32_t>(tile, begin, count, window)
                         : LoadIds<int64_t>(tile, begin, count, window);
#pragma unroll
  for (int i = 0; i < kLaneSlots; ++i) window.weight[i * kWaveSize + LaneIndex()] = weights[i];
  return plain;
}

// Adds the lanes that vote to `count`.
SW_WAVE_FN void CountVotes(bool vote, uint64_t& count) {
  const uint64_t votes = Ballot(vote);
  if (votes != 0 && LaneIndex() == 0) AtomicAdd(&count, CountOnes(votes));
}

// The copy of `row`, or null if it has none or is kNoRow.
SW_WAVE_FN const std::byte* UseCache(const Tile& tile, int64_t row, LookupReport& found) {
  const RowCacheView& cache = tile.indirection->cache;
  const std::byte* copy = nullptr;
  if (row != kNoRow) {
    CacheEntry& stored = EntryOf(cache, row);
    const CacheEntry entry = stored;
    // Uses at the same moment count as one, which spares the hottest rows a queue of atomics.
    if (Reports(tile) && entry.uses != UINT8_MAX) stored.uses = entry.uses + 1;
    if (entry.way != 0) copy = CopyIn(cache, row, entry.way, tile.feature.row_bytes());
  }
  CountVotes(copy != nullptr, found.cache_hits);
  CountVotes(copy == nullptr && row != kNoRow, found.cache_misses);
  return copy != nullptr || row == kNoRow ? copy : FindGuest(cache, row, tile.feature.row_bytes());
}

// Where the row of the id at `position` is, or null if it has none or is not `wanted`.
SW_WAVE_FN const std::byte* FindRow(const Tile& tile, int64_t id, int64_t position, bool wanted,
                                    LookupReport& found) {
  const FeaturePlan& feature = tile.feature;
  int64_t row = kNoRow;
  if (feature.indirect && tile.indirection->keys.slots != nullptr) {
    if (wanted) row = FindKey(tile.indirection->keys, id).row;
    CountVotes(wanted && row == kNoRow, found.unknown_ids);
  } else {
    if (wanted && static_cast<uint64_t>(id) < static_cast<uint64_t>(feature.row_count)) row = id;
    const uint64_t bad = Ballot(wanted && row == kNoRow);
    if (bad != 0 && LaneIndex() == LowestOne(bad)) {
      AtomicMin(&found.bad.first_position, position);
      AtomicAdd(&found.bad.count, CountOnes(bad));
    }
  }
  if (feature.indirect && tile.indirection->cache.entries != nullptr) {
    if (const std::byte* const copy = UseCache(tile, row, found)) return copy;
  }
  return row == kNoRow ? nullptr : feature.rows + row * feature.row_bytes();
}

// Replaces the `count` ids that LoadIds has left in `window` with their rows, moved together.
SW_WAVE_FN void CheckIds(const Tile& tile, int64_t begin, int count, Window& window,
                         LookupReport& found) {
  int kept = 0;
#pragma unroll 1
  for (int slot = LaneIndex(); slot - LaneIndex() < count; slot += kWaveSize) {
    const int64_t id = window.row[slot];
    const float weight = window.weight[slot];
    const bool is_padding = tile.problem.has_padding && id == tile.problem.padding_id;
    const std::byte* const row =
        FindRow(tile, id, begin + slot, slot < count && !is_padding, found);
    const uint64_t votes = Ballot(row != nullptr);
    const int before = kept + CountOnes(votes & ((uint64_t{1} << LaneIndex()) - 1));
    WaveBarrier();
    if (slot < count) window.rows_before[slot] = before;
    if (row != nullptr) {
      window.row[before] = reinterpret_cast<intptr_t>(row);
      window.weight[before] = weight;
    }
    kept += CountOnes(votes);
  }
  if (LaneIndex() == 0) window.rows_before[count] = kept;
  WaveBarrier();
}

// Asks for the window's first `count` rows, unless other tiles have slices of them.
SW_WAVE_FN void PrefetchRows(const Tile& tile, const Window& window, int count) {
  if (tile.column_count != tile.feature.dim) return;
  const auto bytes = static_cast<int>(tile.feature.row_bytes());
#pragma unroll 1
  for (int slot = LaneIndex(); slot < count; slot += kWaveSize) {
    const auto* const row = reinterpret_cast<const std::byte*>(window.row[slot]);
#pragma unroll 1
    for (int at = -static_cast<int>(window.row[slot] & (kPrefetchBytes - 1)); at < bytes;
         at += kPrefetchBytes) {
      Prefetch(row + at);
    }
  }
}

// Fills `window` with `count` ids from `begin` on. Each of the first `bags` lanes gives the `end`
// of its bag among them. The whole wave calls this; it ends with a barrier.
SW_WAVE_FN void FillWindow(const Tile& tile, int64_t begin, int count, int bags, int end,
                           Window& window, LookupReport& found) {
  if (!LoadIdsAndWeights(tile, begin, count, window)) [[unlikely]] {
    CheckIds(tile, begin, count, window, found);
    if (LaneIndex() < bags) end = window.rows_before[end];
    count = window.rows_before[count];
  }
  if (tile.problem.prefetch_rows) PrefetchRows(tile, window, count);
  if (LaneIndex() == 0) window.cuts[0] = 0;
  if (LaneIndex() < bags) window.cuts[LaneIndex() + 1] = end;
  WaveBarrier();
}

}  // namespace sidewarp::kernels::wave::lookup

#endif  // SIDEWARP_KERNELS_WAVE_LOOKUP_WINDOW_H_
