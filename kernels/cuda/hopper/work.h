// One item of work, and how it follows from its number. The kernel and its tests share this.
#ifndef SIDEWARP_KERNELS_CUDA_HOPPER_WORK_H_
#define SIDEWARP_KERNELS_CUDA_HOPPER_WORK_H_

#include <algorithm>
#include <cstdint>

#include "kernels/cuda/hopper/plan.h"
#include "kernels/cuda/hopper/tiling.h"

namespace sidewarp::kernels::cuda::hopper {

// Where a tile starts in a tensor map.
struct TensorOrigin {
  int32_t token;
  int32_t head;
  int32_t batch;
  int32_t rewind;  // See PackedOrigin. PagedBoxes gives these axes other meanings.
};

// Some rows of a tile of queries.
struct Rows {
  int32_t first;
  int32_t count;
};

// What a block draws: an item, or a part of one.
struct Draw {
  int64_t item;
  Rows rows;
};

constexpr Draw LocateDraw(const Deal& deal, int64_t number, int32_t tile_queries) {
  const int64_t part = number - deal.first_cut;
  const int32_t cut_draws = deal.cut_items * deal.parts;
  if (part < 0) return {number, {0, tile_queries}};
  if (part >= cut_draws) return {number - cut_draws + deal.cut_items, {0, tile_queries}};
  const auto narrow = static_cast<uint32_t>(part);
  return {deal.first_cut + narrow / deal.parts,
          {static_cast<int32_t>(narrow % deal.parts) * deal.part_queries, deal.part_queries}};
}

// Row r of a tile of queries sees keys first + r to last + r, of those from 0 to below `count`.
struct VisibleKeys {
  int32_t first;
  int32_t last;
  int32_t count;

  // Some row from `row` to below `end_row` sees each key from Begin to below End.
  constexpr int32_t Begin(int32_t row) const { return std::max(first + row, 0); }
  constexpr int32_t End(int32_t end_row) const { return std::min(last + end_row, count); }
};

// One tile of queries of one head, and the run of key tiles that it sees.
struct Work {
  int64_t position;  // Of the first query.
  int32_t batch;
  int32_t head;
  int32_t first_query;  // Within the request's batch entry; if packed, within the request.
  int32_t queries;      // At least 1, but a part may have none.
  int32_t first_key;    // Within the sequence.
  int32_t end_key;      // Of those that the whole tile sees.
  int32_t key_tiles;    // At least 1.
  int32_t page_list;    // As a Segment's, but at the first page of its KV head.
  VisibleKeys visible;
  TensorOrigin query_origin;
  TensorOrigin key_origin;  // If paged: a token from the list's first on, and a head in its page.
};

constexpr int32_t CountTiles(int32_t length, int32_t tile) { return (length + tile - 1) / tile; }

// How many of the tiles of keys one warpgroup needs, from the first on. At least 1.
constexpr int32_t GroupTiles(const Work& work, int32_t group, int32_t tile_keys) {
  const int32_t first_row = group * kGroupQueries;
  const int32_t end_row = std::min(first_row + kGroupQueries, work.queries);
  const int32_t keys = end_row > first_row ? work.visible.End(end_row) - work.first_key : 0;
  return CountTiles(std::max(keys, 1), tile_keys);
}

// A tile must not reach from one packed sequence into the next, but the copy engine clips only at a
// tensor map's bounds. So a packed map has kMaxTokens tokens, of which a sequence is the last few.
// A step along its batch axis moves one token forward and a step along its rewind axis one token
// back, which puts that bound at the sequence's end.
constexpr TensorOrigin PackedOrigin(TensorOrigin in_sequence, int32_t start, int32_t tokens) {
  return {.token = kMaxTokens - tokens + in_sequence.token,
          .head = in_sequence.head,
          .batch = start + tokens,
          .rewind = kMaxTokens};
}

// The item that is `from_end` before the last of its segment. Counting from the end makes the band
// that lacks heads the first, and leaves the shortest causal tiles for last.
constexpr Work LocateWork(const Request& request, const Segment& segment, uint32_t from_end,
                          int32_t tile_queries, int32_t tile_keys) {
  const int32_t tiles = CountTiles(segment.queries, tile_queries);
  const uint32_t band_items = segment.band_heads * tiles;
  const uint32_t later_heads = from_end / band_items * segment.band_heads;
  const uint32_t in_band = from_end % band_items;
  const uint32_t band_heads =
      std::min<uint32_t>(segment.band_heads, segment.all_heads - later_heads);
  const uint32_t any_head =
      request.first_head + segment.all_heads - 1 - later_heads - in_band % band_heads;
  // The tile that lacks rows is the first, as it is the cheapest if causal. It ends with a warp.
  const int32_t spare_rows = (tiles * tile_queries - segment.queries) / kWarpQueries * kWarpQueries;
  const int32_t end_query =
      static_cast<int32_t>(in_band / band_heads + 1) * tile_queries - spare_rows;
  const int32_t query = std::max(end_query - tile_queries, 0);

  Work work = {};
  work.position = segment.q_offset + query;
  work.batch = static_cast<int32_t>(any_head / request.heads);
  work.head = static_cast<int32_t>(any_head % request.heads);
  work.first_query = segment.first_query + query;
  work.queries = std::min(end_query, segment.queries) - query;

  const auto near_keys = [&](int64_t key) {
    return static_cast<int32_t>(std::clamp<int64_t>(key, -tile_queries, segment.keys));
  };
  work.visible = {.first = near_keys(work.position - request.window_left),
                  .last = near_keys(work.position + request.window_right),
                  .count = segment.keys};
  const Paging& paging = request.paging;
  work.first_key = work.visible.Begin(0);
  work.end_key = work.visible.End(work.queries);
  const bool sees_keys = work.end_key > work.first_key;
  // No box may reach from one page into the next.
  if (paging.page_tokens != 0 && sees_keys) work.first_key -= work.first_key % kPagedBoxKeys;
  work.key_tiles = sees_keys ? CountTiles(work.end_key - work.first_key, tile_keys) : 1;

  work.query_origin = {.token = query, .head = work.head, .batch = work.batch};
  work.key_origin = {
      .token = work.first_key, .head = work.head / request.heads_per_kv_head, .batch = work.batch};
  if (request.packed) {
    work.query_origin = PackedOrigin(work.query_origin, segment.first_query, segment.queries);
  }
  if (paging.page_tokens != 0) {
    work.page_list = segment.page_list + work.key_origin.head / paging.page_heads;
    work.key_origin.token -= segment.first_key;
    work.key_origin.head %= paging.page_heads;
  } else if (request.packed) {
    work.key_origin = PackedOrigin(work.key_origin, segment.first_key, segment.keys);
  }
  // Queries that see nothing still pass through the pipeline, with a tile from outside the tensor.
  if (!sees_keys) work.key_origin.token = -tile_keys;
  return work;
}

// The rows of `work` that a part has. Each warpgroup meets the same tiles of keys as it would in
// the whole, so no bit changes.
constexpr Work PartOf(Work work, Rows rows, int32_t tile_keys) {
  const int32_t first = std::min(rows.first, work.queries);
  work.position += first;
  work.first_query += first;
  work.query_origin.token += first;
  work.visible.first += first;
  work.visible.last += first;
  work.queries = std::min(rows.count, work.queries - first);
  const int32_t last_group = std::max(work.queries - 1, 0) / kGroupQueries;
  work.key_tiles = GroupTiles(work, last_group, tile_keys);
  return work;
}

// The boxes in which an item's keys, or its values, are loaded from pages. A map of pages has the
// axes token, head, row and page, with the tokens of a single box.
//
// Stale keys behind the last are hidden like any others, but stale values must arrive as zeros. So
// the map of values starts a box's rows early, and a box is moved along the tokens until its stale
// rows lie outside the map.
template <bool kValues>
class PagedBoxes {
 public:
  constexpr PagedBoxes(const Work& work, const Paging& paging, const uint32_t* plan)
      : numbers_(plan + work.page_list),
        paging_(paging),
        first_token_(work.key_origin.token),
        head_(work.key_origin.head),
        keys_(first_token_ < 0 ? 0 : work.end_key - work.first_key) {}

  // The box that starts `key` keys after the item's first.
  constexpr TensorOrigin At(int32_t key) const {
    if (key >= keys_) return {.token = kPagedBoxKeys, .head = head_};
    const uint32_t token = first_token_ + key;
    const uint32_t entry = token / paging_.page_tokens * paging_.block_pages;
    const int32_t rows = std::min(keys_ - key, int32_t{kPagedBoxKeys});
    return {.token = kValues ? kPagedBoxKeys - rows : 0,
            .head = head_,
            .batch = static_cast<int32_t>(token % paging_.page_tokens) + (kValues ? rows : 0),
            .rewind = static_cast<int32_t>(numbers_[entry] - paging_.first_page)};
  }

 private:
  const uint32_t* numbers_;
  Paging paging_;
  int32_t first_token_;
  int32_t head_;
  int32_t keys_;  // Up to the last that a query sees.
};

}  // namespace sidewarp::kernels::cuda::hopper

#endif  // SIDEWARP_KERNELS_CUDA_HOPPER_WORK_H_
