// What the host tells the kernels of one pass of a stable radix sort, lowest digit first.
//
// A block takes a tile of consecutive pairs. CountDigits counts each tile's digits, ScanCounts sums
// them over the tiles, and MovePairs puts each pair in its place. No block waits for another.
#ifndef SIDEWARP_KERNELS_HIP_SORT_PLAN_H_
#define SIDEWARP_KERNELS_HIP_SORT_PLAN_H_

#include <cstdint>

#include "kernels/hip/code_objects.h"

namespace sidewarp::kernels::hip::sort {

inline constexpr int kDigitBits = 8;
inline constexpr int kDigits = 1 << kDigitBits;
inline constexpr int kThreads = kDigits;  // A thread keeps the books of one digit.
inline constexpr int kWaves = kThreads / kWaveLanes;
inline constexpr int kThreadPairs = 8;
inline constexpr int kTilePairs = kThreads * kThreadPairs;

struct Pass {
  const uint32_t* keys;
  const uint32_t* values;
  uint32_t* moved_keys;
  uint32_t* moved_values;
  // A lone tile needs neither of these, nor the first two kernels.
  uint32_t* counts;  // [kDigits, tiles]. After the scan, those of all earlier tiles.
  uint32_t* totals;  // [kDigits]
  int count;
  int tiles;
  int shift;
  uint32_t mask;

  constexpr uint32_t DigitOf(uint32_t key) const { return key >> shift & mask; }
};

}  // namespace sidewarp::kernels::hip::sort

#endif  // SIDEWARP_KERNELS_HIP_SORT_PLAN_H_
