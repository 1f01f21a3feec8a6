// What the host tells the kernel of a RowsProblem.
#ifndef SIDEWARP_KERNELS_WAVE_UPDATE_ROWS_PLAN_H_
#define SIDEWARP_KERNELS_WAVE_UPDATE_ROWS_PLAN_H_

#include <cstdint>

#include "kernels/table_rows.h"

namespace sidewarp::kernels::wave::update {

struct RowsArguments {
  RowsProblem problem;
  RowCacheView cache;
  int64_t items;   // Rows, keys or slots.
  int unit_bytes;  // 16, 4 or 1: the most that divides a row and the address of the data.
  int lane_bits;   // 2 to this power threads share an item.
  int blocks;
};

}  // namespace sidewarp::kernels::wave::update

#endif  // SIDEWARP_KERNELS_WAVE_UPDATE_ROWS_PLAN_H_
