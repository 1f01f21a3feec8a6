// One item of work, and how it follows from its number. The kernel and its tests share this.
#ifndef SIDEWARP_KERNELS_CUDA_HOPPER_WORK_H_
#define SIDEWARP_KERNELS_CUDA_HOPPER_WORK_H_

#include <algorithm>
#include <cstdint>

#include "kernels/cuda/hopper/plan.h"

namespace sidewarp::kernels::cuda::hopper {

// Where a tile starts in a tensor map.
struct TensorOrigin {
  int32_t token;
  int32_t head;
  int32_t batch;
};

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
  int32_t queries;      // At least 1.
  int32_t first_key;    // Within the sequence.
  int32_t key_tiles;    // At least 1.
  VisibleKeys visible;
  TensorOrigin query_origin;
  TensorOrigin key_origin;
};

constexpr int32_t CountTiles(int32_t length, int32_t tile) { return (length + tile - 1) / tile; }

// A tile must not reach from one packed sequence into the next, but the copy engine clips only at a
// tensor map's bounds. So a packed map starts `all_tokens` before its tensor and has a batch stride
// of one token: the batch index then slides any sequence's end onto the map's bound.
constexpr TensorOrigin PackedOrigin(TensorOrigin in_sequence, int32_t sequence_start,
                                    int32_t sequence_tokens, int32_t all_tokens) {
  return {.token = all_tokens - sequence_tokens + in_sequence.token,
          .head = in_sequence.head,
          .batch = sequence_start + sequence_tokens};
}

// The item that is `from_end` before the last of its segment. Counting from the end makes the band
// that lacks heads the first, and leaves the shortest causal tiles for last.
constexpr Work LocateWork(const Request& request, const Segment& segment, uint32_t from_end,
                          int32_t tile_queries, int32_t tile_keys) {
  const uint32_t band_items = segment.band_heads * CountTiles(segment.queries, tile_queries);
  const uint32_t later_heads = from_end / band_items * segment.band_heads;
  const uint32_t in_band = from_end % band_items;
  const uint32_t band_heads =
      std::min<uint32_t>(segment.band_heads, segment.all_heads - later_heads);
  const uint32_t any_head = segment.all_heads - 1 - later_heads - in_band % band_heads;
  const auto query = static_cast<int32_t>(in_band / band_heads * tile_queries);

  Work work = {};
  work.position = segment.q_offset + query;
  work.batch = static_cast<int32_t>(any_head / request.heads);
  work.head = static_cast<int32_t>(any_head % request.heads);
  work.first_query = segment.first_query + query;
  work.queries = std::min(tile_queries, segment.queries - query);

  const auto near_keys = [&](int64_t key) {
    return static_cast<int32_t>(std::clamp<int64_t>(key, -tile_queries, segment.keys));
  };
  work.visible = {.first = near_keys(work.position - request.window_left),
                  .last = near_keys(work.position + request.window_right),
                  .count = segment.keys};
  work.first_key = work.visible.Begin(0);
  const int32_t keys = work.visible.End(work.queries) - work.first_key;
  work.key_tiles = keys > 0 ? CountTiles(keys, tile_keys) : 1;

  work.query_origin = {.token = query, .head = work.head, .batch = work.batch};
  work.key_origin = {
      .token = work.first_key, .head = work.head / request.heads_per_kv_head, .batch = work.batch};
  if (request.packed) {
    work.query_origin =
        PackedOrigin(work.query_origin, segment.first_query, segment.queries, request.queries);
    work.key_origin = PackedOrigin(work.key_origin, segment.first_key, segment.keys, request.keys);
  }
  // Queries that see nothing still pass through the pipeline, with a tile from outside the tensor.
  if (keys <= 0) work.key_origin.token = -tile_keys;
  return work;
}

}  // namespace sidewarp::kernels::cuda::hopper

#endif  // SIDEWARP_KERNELS_CUDA_HOPPER_WORK_H_
