// Flash attention for one block of rows, on the calling thread.
#ifndef SIDEWARP_KERNELS_CPU_ATTENTION_ATTEND_BLOCK_H_
#define SIDEWARP_KERNELS_CPU_ATTENTION_ATTEND_BLOCK_H_

#include <cstddef>
#include <cstdint>

#include "kernels/attention.h"
#include "kernels/cpu/attention/block.h"
#include "kernels/cpu/attention/pages.h"

namespace sidewarp::kernels::cpu {

// Keys are taken a tile at a time. A tile and its block stay in the second-level cache.
inline constexpr size_t kTileKeys = 128;
// Rows meet a tile a strip at a time. A strip's sums stay in registers.
inline constexpr size_t kStripRows = 6;

// What a row is, and its softmax over the keys so far.
struct Row {
  int64_t query;  // Within its sequence.
  int64_t head;
  int64_t position;
  int64_t first_key;  // Its window is [first_key, end_key), within its sequence's keys.
  int64_t end_key;
  float top;    // The largest score.
  float total;  // The sum of exp(score - top).
};

// One thread's working memory. Nothing is initialised, so its pages stay untouched until needed.
// Rows of the arrays are padded to whole vectors.
struct alignas(64) Scratch {
  float queries[kBlockRows * kMaxHeadDim];
  float sums[kBlockRows * kMaxHeadDim];  // Values weighted by exp(score - top).
  float keys[kTileKeys * kMaxHeadDim];
  float keys_by_dim[kMaxHeadDim * kTileKeys];
  float values[kTileKeys * kMaxHeadDim];
  float scores[kStripRows * kTileKeys];
  Row rows[kBlockRows];
};

// Writes the block's part of out and lse. Keys and values come from `pages`, or if that is null
// from the problem's k and v. REQUIRES: the block has rows.
void AttendBlock(const AttentionProblem& problem, const Block& block, const Pages* pages,
                 Scratch& scratch);

}  // namespace sidewarp::kernels::cpu

#endif  // SIDEWARP_KERNELS_CPU_ATTENTION_ATTEND_BLOCK_H_
