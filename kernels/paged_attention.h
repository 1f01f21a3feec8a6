// One step of some KV caches, as a kernel sees it: append new keys and values, then attend.
#ifndef SIDEWARP_KERNELS_PAGED_ATTENTION_H_
#define SIDEWARP_KERNELS_PAGED_ATTENTION_H_

#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>

#include "kernels/attention.h"
#include "kernels/kernel.h"
#include "kernels/page_layout.h"

namespace sidewarp::kernels {

// The most tokens that a layer of a cache holds.
inline constexpr int64_t kMaxCachedTokens = int64_t{1} << 30;

// One layer of one cache.
struct CachedSequence {
  int64_t length = 0;  // Before the append. The new tokens take the positions from here on.
  // A multiple of page_tokens. Earlier tokens have no pages, and no query's window reaches them.
  int64_t first_token = 0;
  // Page numbers, in PageLayout's order from first_token on, with room for the new tokens. The
  // pages that those go to belong to no other sequence of the launch; the others may be shared.
  std::span<const uint32_t> pages;
  // A page holds x / scale. Finite and above 0; other than 1 for float8 pages only.
  float key_scale = 1;
  float value_scale = 1;
};

// The queries see the new keys and values as they are stored: rounded to nearest even, and for
// float8 divided by the scale and saturated to +-448, NaN staying NaN.
struct PagedAttentionProblem {
  // Always packed, with a sequence for each of `sequences`, but unlike a plain problem in that:
  // - k, v, keys and key_starts describe the new tokens alone. A sequence may have no new tokens,
  //   or no queries, or neither. Some sequence has one or the other.
  // - Key positions count from the start of the cache, so the default q_offset is
  //   length + new tokens - queries.
  // - dtype is float32, float16 or bfloat16. It is the pages' type, unless those are float8 and it
  //   has 16 bits.
  // - There may be a mask if there is one sequence. Its keys are all of the cache's, from token 0.
  AttentionProblem step;

  PageLayout layout;
  std::byte* pool = nullptr;  // On the device. Page n starts n * kPageBytes bytes after this.
  std::span<const CachedSequence> sequences;

  // Only these KV heads, clipped to kv_heads, are appended and attended; nothing else is written.
  // There is at least one. Their results have the bits that they have in the whole problem.
  int32_t first_kv_head = 0;
  int32_t end_kv_head = std::numeric_limits<int32_t>::max();
};

using PagedAttentionKernel = Kernel<PagedAttentionProblem>;

}  // namespace sidewarp::kernels

#endif  // SIDEWARP_KERNELS_PAGED_ATTENTION_H_
