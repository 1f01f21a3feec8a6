// Flash attention for one block of rows, on the calling thread.
#ifndef SIDEWARP_KERNELS_CPU_ATTENTION_ATTEND_BLOCK_H_
#define SIDEWARP_KERNELS_CPU_ATTENTION_ATTEND_BLOCK_H_

#include <cstddef>
#include <cstdint>

#include "kernels/attention.h"
#include "kernels/cpu/attention/block.h"
#include "kernels/cpu/attention/pages.h"

namespace sidewarp::kernels::cpu {

// Rows meet a tile a strip at a time. A strip's sums stay in registers.
inline constexpr size_t kStripRows = 6;

// What a row is, and its softmax over the keys so far.
struct Row : RowPlace {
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

// Each row's softmax over each part of one block's keys, by part and then by row.
struct alignas(64) PartResults {
  float sums[KeyParts::kMaxRows * kMaxHeadDim];
  float tops[KeyParts::kMaxRows];
  float totals[KeyParts::kMaxRows];
};

// REQUIRES: the block has rows.
struct BlockInput {
  const AttentionProblem& problem;
  const Block& block;
  const Pages* pages;  // If null, keys and values come from the problem's k and v.
};

// Writes the block's part of out and lse. REQUIRES: its keys are one part.
void AttendWhole(const BlockInput& input, Scratch& scratch);

// The same in steps. Threads may attend to different parts at once.
void AttendPart(const BlockInput& input, size_t part, Scratch& scratch, PartResults& results);
void MergeParts(const BlockInput& input, const PartResults& results, Scratch& scratch);

}  // namespace sidewarp::kernels::cpu

#endif  // SIDEWARP_KERNELS_CPU_ATTENTION_ATTEND_BLOCK_H_
