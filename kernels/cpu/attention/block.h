// How a problem is cut into blocks, the work that one thread does at a time.
#ifndef SIDEWARP_KERNELS_CPU_ATTENTION_BLOCK_H_
#define SIDEWARP_KERNELS_CPU_ATTENTION_BLOCK_H_

#include <cstddef>
#include <cstdint>

#include "kernels/attention.h"

namespace sidewarp::kernels::cpu {

// Each key is converted once for this many rows.
inline constexpr int64_t kBlockRows = 192;
// Keys are taken a tile at a time. A tile and its block stay in the second-level cache.
inline constexpr size_t kTileKeys = 128;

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

// Within a sequence's keys.
struct KeyRange {
  int64_t first = 0;
  int64_t end = 0;
};

struct RowPlace {
  int64_t query;  // Within its sequence.
  int64_t head;
  int64_t position;
  KeyRange window;
};

RowPlace PlaceOfRow(const AttentionProblem& problem, const Block& block, size_t row);

// A decode step has a block for each KV head, which may be fewer than there are threads. So the
// keys of a short block come in parts. They depend on the block alone, and so do the result's bits.
class KeyParts {
 public:
  static constexpr size_t kMaxCount = 32;
  static constexpr size_t kMaxRows = 512;  // Of several parts, added up.

  // REQUIRES: the block has rows.
  KeyParts(const AttentionProblem& problem, const Block& block);

  // At least 1.
  size_t count() const { return count_; }
  KeyRange operator[](size_t part) const;

 private:
  KeyRange all_;
  int64_t tiles_;
  size_t count_ = 1;
};

}  // namespace sidewarp::kernels::cpu

#endif  // SIDEWARP_KERNELS_CPU_ATTENTION_BLOCK_H_
