// Turns ids into rows: the only code that reads a client's ids.
#ifndef SIDEWARP_KERNELS_WAVE_LOOKUP_WINDOW_H_
#define SIDEWARP_KERNELS_WAVE_LOOKUP_WINDOW_H_

#include "kernels/wave/lookup/tile.h"

namespace sidewarp::kernels::wave::lookup {

// Consecutive ids after they have been checked, in shared memory.
struct Window {
  static constexpr intptr_t kSkipped = -1;
  static constexpr int kSlack = 8;  // So many slots past the last id may be read, and ignored.

  intptr_t row[kWindowIds + kSlack];  // An address, or kSkipped.
  float weight[kWindowIds + kSlack];  // 0 where the row is skipped.
  // Over all of the block's windows.
  uint64_t first_bad_position;
  uint64_t bad_count;
  uint64_t skipped_count;  // Bad ids and padding.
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

SW_WAVE_FN void PrefetchSlice(const Tile& tile, intptr_t row) {
  const int64_t element_bytes = tile.feature.element_bytes;
  const intptr_t begin = row + tile.first_column * element_bytes;
  const intptr_t end = begin + tile.column_count * element_bytes;
#pragma unroll 1
  for (intptr_t at = begin & -kPrefetchBytes; at < end; at += kPrefetchBytes) {
    Prefetch(reinterpret_cast<const void*>(at));
  }
}

// Fills `window` with `count` ids from `begin` on. They may be in host memory, so they are read
// side by side and in one round trip. The whole block calls this.
SW_WAVE_FN void FillWindow(const Tile& tile, int64_t begin, int count, Window& window) {
  const ProblemPlan& problem = tile.problem;
  float weights[kThreadSlots];
#pragma unroll
  for (float& weight : weights) weight = 1;
  if (problem.weights != nullptr) ReadSlots(problem.weights + begin, count, weights);
  int64_t ids[kThreadSlots];
  if (problem.id_dtype == DType::kInt32) {
    ReadSlots(static_cast<const int32_t*>(problem.ids) + begin, count, ids);
  } else {
    ReadSlots(static_cast<const int64_t*>(problem.ids) + begin, count, ids);
  }

  const auto table = reinterpret_cast<intptr_t>(tile.feature.rows);
  const int64_t row_bytes = int64_t{tile.feature.dim} * tile.feature.element_bytes;
#pragma unroll
  for (int i = 0; i < kThreadSlots; ++i) {
    if (i * kThreads >= count) break;
    const int slot = i * kThreads + ThreadIndex();
    const bool wanted = slot < count && !(problem.has_padding && ids[i] == problem.padding_id);
    const bool in_table =
        static_cast<uint64_t>(ids[i]) < static_cast<uint64_t>(tile.feature.row_count);
    const intptr_t row = wanted && in_table ? table + ids[i] * row_bytes : Window::kSkipped;
    if (row >= 0 && tile.feature.prefetch) PrefetchSlice(tile, row);
    window.row[slot] = row;
    window.weight[slot] = row >= 0 ? weights[i] : 0;

    const uint64_t skipped = Ballot(slot < count && row < 0);
    if (skipped == 0) continue;
    const uint64_t bad = Ballot(wanted && !in_table);
    if (LaneIndex() == 0) AtomicAdd(&window.skipped_count, CountOnes(skipped));
    if (LaneIndex() == 0 && bad != 0) {
      AtomicMin(&window.first_bad_position, begin + slot + LowestOne(bad));
      AtomicAdd(&window.bad_count, CountOnes(bad));
    }
  }
}

// How many of the window's slots [begin, end) hold a row.
SW_WAVE_FN int CountRows(const Window& window, int begin, int end) {
  int count = end - begin;
  if (window.skipped_count == 0) return count;
#pragma unroll 1
  for (int slot = begin; slot < end; ++slot) count -= window.row[slot] < 0;
  return count;
}

}  // namespace sidewarp::kernels::wave::lookup

#endif  // SIDEWARP_KERNELS_WAVE_LOOKUP_WINDOW_H_
