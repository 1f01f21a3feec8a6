// How a problem is cut into blocks, the work that one thread does at a time.
#ifndef SIDEWARP_KERNELS_CPU_ATTENTION_BLOCK_H_
#define SIDEWARP_KERNELS_CPU_ATTENTION_BLOCK_H_

#include <cstddef>
#include <cstdint>

#include "kernels/attention.h"

namespace sidewarp::kernels::cpu {

// Each key is converted once for this many rows.
inline constexpr int64_t kBlockRows = 192;

// Where one sequence lies in its problem's tensors.
struct Sequence {
  int64_t index = 0;
  int64_t batch_index = 0;  // 0 if packed.
  int64_t first_query = 0;  // 0 unless packed.
  int64_t first_key = 0;    // Likewise.
  int64_t queries = 0;
  int64_t keys = 0;
};

Sequence SequenceOf(const AttentionProblem& problem, int64_t index);

// A row is one head of one query. The heads that share a KV head share a block, so that a decode
// step reads its keys once: with g of them, row r is head r % g of the group, of query r / g.
struct Block {
  Sequence sequence;
  int32_t kv_head = 0;
  int64_t first_row = 0;
  size_t rows = 0;  // At most kBlockRows. May be 0.
};

// Blocks are found by arithmetic on the problem alone, so no list of them is kept.
int64_t BlockCount(const AttentionProblem& problem);
Block BlockOf(const AttentionProblem& problem, int64_t index);

}  // namespace sidewarp::kernels::cpu

#endif  // SIDEWARP_KERNELS_CPU_ATTENTION_BLOCK_H_
