// The kernel of a RowsProblem.
#ifndef SIDEWARP_KERNELS_WAVE_UPDATE_TABLE_ROWS_H_
#define SIDEWARP_KERNELS_WAVE_UPDATE_TABLE_ROWS_H_

#include "kernels/wave/primitives.h"
#include "kernels/wave/update/plan.h"
#include "kernels/wave/update/rows_plan.h"

namespace sidewarp::kernels::wave::update {

// Others insert meanwhile, and a slot's key is written after its row. So a key that the map has
// already is recognised by its row.
SW_WAVE_FN void InsertKey(const KeyMapView& map, int64_t key, int64_t row) {
  for (uint64_t at = HomeSlot(map, key);; at = at + 1 == map.slot_count ? 0 : at + 1) {
    auto& slot = const_cast<KeySlot&>(map.slots[at]);
    const auto found = static_cast<int64_t>(AtomicCompareAndSwap(
        reinterpret_cast<uint64_t*>(&slot.row), static_cast<uint64_t>(kNoRow), row));
    if (found == kNoRow) slot.key = key;
    if (found == kNoRow || found == row) return;
  }
}

template <class Unit>
SW_WAVE_FN void CopyRow(const RowsArguments& arguments, int64_t index, int64_t row, int lane) {
  const RowsProblem& problem = arguments.problem;
  const int64_t row_bytes = problem.table.row_bytes();
  const int64_t units = row_bytes / static_cast<int64_t>(sizeof(Unit));
  const Unit* const from = static_cast<const Unit*>(problem.data) + index * units;
  Unit* const to = static_cast<Unit*>(const_cast<void*>(problem.table.rows)) + row * units;
  auto* const cached = reinterpret_cast<Unit*>(CachedCopy(arguments.cache, row, row_bytes));
  for (int64_t i = lane; i < units; i += 1 << arguments.lane_bits) {
    // A client may rewrite `from` meanwhile, and the two copies must not differ.
    const Unit unit = from[i];
    to[i] = unit;
    if (cached != nullptr) cached[i] = unit;
  }
}

SW_WAVE_FN void WriteRow(const RowsArguments& arguments, int64_t index, int lane) {
  const RowsProblem& problem = arguments.problem;
  const int64_t row = problem.rows[index];
  if (row == kNoRow) return;
  if (problem.data != nullptr) {
    if (arguments.unit_bytes == 16) CopyRow<Vector<uint32_t, 4>>(arguments, index, row, lane);
    if (arguments.unit_bytes == 4) CopyRow<uint32_t>(arguments, index, row, lane);
    if (arguments.unit_bytes == 1) CopyRow<uint8_t>(arguments, index, row, lane);
  }
  if (lane != 0) return;
  if (problem.moments != nullptr) problem.table_moments[row] = problem.moments[index];
  if (problem.keys != nullptr) InsertKey(problem.table.keys, problem.keys[index], row);
}

SW_WAVE_FN void AccessRows(const RowsArguments& arguments) {
  const RowsProblem& problem = arguments.problem;
  const int block_items = kThreads >> arguments.lane_bits;
  for (int64_t i = int64_t{BlockIndex()} * block_items + (ThreadIndex() >> arguments.lane_bits);
       i < arguments.items; i += int64_t{arguments.blocks} * block_items) {
    if (problem.action == RowsAction::kWrite) {
      WriteRow(arguments, i, ThreadIndex() & ((1 << arguments.lane_bits) - 1));
    } else if (problem.action == RowsAction::kFindKeys) {
      problem.rows[i] = FindKey(problem.table.keys, problem.keys[i]).row;
    } else if (const KeySlot slot = problem.table.keys.slots[i];
               slot.row != kNoRow && slot.row < problem.count) {
      problem.keys[slot.row] = slot.key;
    }
  }
}

}  // namespace sidewarp::kernels::wave::update

#endif  // SIDEWARP_KERNELS_WAVE_UPDATE_TABLE_ROWS_H_
