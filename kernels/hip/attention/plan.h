// What the host tells an AMD GPU about the attention of one launch.
//
// A row is one query of one head. The rows of a sequence's KV head are numbered query by query, so
// that the heads that share it lie side by side. An item is a tile of those rows. It has a unit of
// work for each split of its keys, which is a block or a wave, as the kernel has it.
#ifndef SIDEWARP_KERNELS_HIP_ATTENTION_PLAN_H_
#define SIDEWARP_KERNELS_HIP_ATTENTION_PLAN_H_
#include <cstddef>
#include <cstdint>

#include "kernels/attention_plan.h"
#include "kernels/divisor.h"
#include "kernels/page_layout.h"
#include "sidewarp/narrow_float.h"

namespace sidewarp::kernels::hip {

inline constexpr int kPingPongThreads = 512;
inline constexpr int kPingPongRows = 384;
inline constexpr int64_t kNearStride = 1 << 24;  // Its tokens are fewer bytes apart.
// In the other kernels.
inline constexpr int kBlockThreads = 256;
inline constexpr int kWaveRows = 16;

// Splits start at multiples of this, and no kernel's step reaches across one.
inline constexpr int kKeyTile = kPageTokenStep;

// What all sequences of a problem have in common.
struct Request {
  Strided q, k, v, out;
  Strided lse, mask;  // Their data may be null.
  int64_t mask_key_stride;
  const float* alibi_slopes;
  const float* sinks;

  // Null if the keys and values are in k and v. Otherwise those hold the ones to append.
  std::byte* pool;
  PageLayout layout;
  Divisor page_tokens;

  int32_t first_kv_head;
  Divisor kv_heads;  // From the first on.
  Divisor group;     // Query heads to a KV head.
  int32_t head_dim;
  int32_t value_dim;
  float softcap;

  DType dtype;  // Of q, k and v.
  DType out_dtype;
  DType mask_dtype;
  RoundMode round_mode;
};

// Some rows of one sequence, or of several of one length. For the append, a row is a new token.
struct Segment {
  // The keys that the window shows a query. Both ends rise with the query.
  constexpr KeyRange Window(int query) const {
    return {Clamp(query + window.begin, 0, keys), Clamp(query + window.end, 0, keys)};
  }

  const Request* request;
  const uint32_t* pages;
  int64_t first_unit;
  int64_t first_partial;  // In floats, as if the scratch memory had no end.
  int64_t position;       // Of query 0.
  KeyRange window;        // Likewise, reaching beyond the keys.
  int32_t sequences;
  int32_t first_query;  // In q, out and lse.
  int32_t first_key;    // In k and v.
  int32_t keys;
  int32_t first_token;  // That has a page.
  int32_t first_row;
  int32_t rows;
  int16_t tile_rows;
  int16_t splits;
  float scale;  // Includes key_scale.
  float key_scale;
  float value_scale;
};

// A unit of a split item leaves this many floats for each row: its sums, and last its Totals.
constexpr int PartialRowFloats(int value_dim) { return (value_dim + 2 + 3) / 4 * 4; }

constexpr int64_t PartialFloats(const Segment& segment, int value_dim) {
  return int64_t{segment.rows < segment.tile_rows ? segment.rows : segment.tile_rows} *
         PartialRowFloats(value_dim);
}

// Of every kernel. Where the scratch memory or a grid is too small, several launches share a list.
struct Arguments {
  const Segment* segments;
  int64_t segment_count;
  int64_t first_unit;
  int64_t end_unit;
  std::byte* scratch;
  int64_t first_partial;  // The one at the start of the scratch memory.
};

}  // namespace sidewarp::kernels::hip

#endif  // SIDEWARP_KERNELS_HIP_ATTENTION_PLAN_H_
