// What the host tells the GPU about one launch of the mma.sync attention kernel.
#ifndef SIDEWARP_KERNELS_CUDA_MMA_PLAN_H_
#define SIDEWARP_KERNELS_CUDA_MMA_PLAN_H_
#include <cstddef>
#include <cstdint>

#include "kernels/attention_plan.h"
#include "kernels/divisor.h"
#include "kernels/finish_signal.h"
#include "sidewarp/dtype.h"
#include "sidewarp/narrow_float.h"

namespace sidewarp::kernels::mma {

inline constexpr int kMaxClusterBlocks = 16;  // On Hopper. Other GPUs have 8, or no clusters.

// The kernel that only appends.
inline constexpr int kAppendThreads = 128;
inline constexpr int kAppendTokens = 32;  // Of one KV head, in a block.

// PageLayout, and where the pages are.
struct Pages {
  std::byte* pool;  // Null if there are no pages, and all keys are in k and v.
  Divisor page_tokens;
  Divisor page_heads;
  int32_t block_pages;
  int32_t key_row_bytes;
  int32_t value_row_bytes;
};

// Of one sequence, or of several of one length. An item is a tile of rows of one KV head, and has a
// block for each of its splits.
struct alignas(16) SequenceFields {
  // The keys that the window shows a query. Both ends rise with the query.
  constexpr KeyRange Window(int query) const {
    return {Clamp(query + window.begin, 0, keys), Clamp(query + window.end, 0, keys)};
  }

  int32_t first_block;
  int32_t queries;
  int32_t keys;
  int32_t stored_keys;  // The keys from here on are in k and v, and have yet to be appended.
  int32_t first_query;  // Where its tokens start in packed tensors.
  int32_t first_key;
  Divisor row_tiles;
  Divisor splits;
  // If split: where in the Scratch its items' counters and its blocks' partial results start.
  int32_t first_counter;
  int32_t first_partial;

  KeyRange window;   // Of query 0, reaching beyond the keys.
  int64_t position;  // Of query 0.
  float scale;       // Includes key_scale.
  float key_scale;
  float value_scale;

  int32_t first_paged_token;
  uint32_t page_numbers_at;  // In bytes from the start of the plan.
  uint32_t problem_at;       // Likewise.
};

// What all sequences of a problem have in common.
struct alignas(16) ProblemFields {
  int32_t first_kv_head;
  Divisor kv_heads;  // From the first on.
  Divisor group;     // Query heads to a KV head.
  int32_t head_dim;
  int32_t value_dim;
  float softcap;

  Strided q, k, v, out;
  Strided lse, mask;  // Their data may be null.
  int64_t mask_key_stride;
  int64_t key_stride;  // From token to token where they are read: in k and v, or in a page.
  int64_t value_stride;
  const float* alibi_slopes;
  const float* sinks;
  Pages pages;

  DType dtype;  // Of q, k and v.
  DType stored_dtype;
  DType out_dtype;
  DType mask_dtype;
  RoundMode round_mode;
  // Whether the rows of keys and values are aligned pieces of 16 bytes, and less than 16 MiB apart.
  bool whole_pieces;
};

// All that a block has to know.
struct Segment : SequenceFields, ProblemFields {};
static_assert(sizeof(Segment) == sizeof(SequenceFields) + sizeof(ProblemFields));

// The floats that a block of a split item leaves: for each row, its values in whole quads, and
// then a quad with the softmax's totals.
constexpr int PartialRowFloats(int value_dim) { return (value_dim + 3) / 4 * 4 + 4; }

// Device memory that all launches use in turn.
struct Scratch {
  static constexpr int kCounters = 1 << 15;
  static constexpr int kPartialFloats = 8 << 20;

  uint64_t finished_blocks;      // For the FinishSignal.
  uint32_t counters[kCounters];  // How many of an item's splits are done. 0 between launches.
  alignas(16) float partials[kPartialFloats];
};

// The kernels' argument. A plan is page numbers and the two parts of Segments. A small one travels
// in the argument itself, so that nothing has to be copied before the launch.
struct Arguments {
  static constexpr size_t kInlineBytes = 16 << 10;  // Where copying becomes as fast.
  static constexpr uint32_t kSeveral = ~0U;

  const std::byte* plan;  // In device memory, or null for inline_plan.
  Scratch* scratch;
  FinishSignal finish;   // Of an item that is no cluster, only the block that writes it counts.
  uint32_t problem_at;   // If all segments have the same, which spares a load. Otherwise kSeveral.
  uint32_t segments_at;  // Their SequenceFields.
  int32_t segment_count;
  Divisor blocks_each;  // If all segments have as many, which spares the search. Otherwise 0.
  int32_t first_item;   // Other than 0 where one segment takes several launches.
  bool clustered;       // Whether the splits of each item are a cluster.
  alignas(Segment) std::byte inline_plan[kInlineBytes];
};

}  // namespace sidewarp::kernels::mma

#endif  // SIDEWARP_KERNELS_CUDA_MMA_PLAN_H_
