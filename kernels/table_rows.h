// Reading and writing given rows of a table, as a kernel sees it.
#ifndef SIDEWARP_KERNELS_TABLE_ROWS_H_
#define SIDEWARP_KERNELS_TABLE_ROWS_H_

#include <cstdint>
#include <span>

#include "kernels/kernel.h"
#include "kernels/lookup.h"

namespace sidewarp::kernels {

enum class RowsAction : uint8_t {
  // Sets rows[i] to the row of keys[i] in a keyed table, or to kNoRow.
  kFindKeys,
  // Sets keys[r] to the key of row r, for all `count` rows that a keyed table has in use.
  kListKeys,
  // For each i whose rows[i] is not kNoRow, does what its non-null inputs ask for: copies row i of
  // `data` to that row and to its cached copy, sets that row's moment to moments[i], and makes
  // keys[i] the row's key unless it is that already.
  kWrite,
};

// Pointers are addresses that the device can use, as in LookupProblem, to arrays of `count`
// entries. The problems of a launch take effect in their order.
//
// A write trusts its rows to lie within the table and to be distinct, and each key to be new
// or its row's own, so no client may be able to change them.
struct RowsProblem {
  RowsAction action = RowsAction::kWrite;
  TableView table;
  float* table_moments = nullptr;  // Needed only with `moments`.

  int64_t count = 0;
  int64_t* rows = nullptr;
  int64_t* keys = nullptr;
  const void* data = nullptr;  // In the table's format, without padding.
  const float* moments = nullptr;
};

using RowsKernel = Kernel<RowsProblem>;

// Sets rows[i] to kNoRow wherever ids[i] comes again later, so that the last of repeated ids wins.
// The two may be the same memory.
void DropRepeatedIds(std::span<const int64_t> ids, std::span<int64_t> rows);

}  // namespace sidewarp::kernels

#endif  // SIDEWARP_KERNELS_TABLE_ROWS_H_
