// Finds a sequence's rows in its pages, and appends new ones.
#ifndef SIDEWARP_KERNELS_CUDA_MMA_PAGES_H_
#define SIDEWARP_KERNELS_CUDA_MMA_PAGES_H_
#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "kernels/cuda/mma/elements.h"
#include "kernels/cuda/mma/plan.h"
#include "kernels/page_layout.h"

namespace sidewarp::kernels::mma {

// REQUIRES: `token` has a page.
SW_WAVE_FN KeyAndValue FindInPages(const std::byte* plan, const Segment& segment, int kv_head,
                                   int token) {
  const Pages& pages = segment.pages;
  const int since = token - segment.first_paged_token;
  const int block = pages.page_tokens.Into(since);
  const int page = pages.page_heads.Into(kv_head);
  const uint32_t number =
      (&As<uint32_t>(plan + segment.page_numbers_at))[block * pages.block_pages + page];
  const int row = since - block * pages.page_tokens.value;
  const int head_rows = (kv_head - page * pages.page_heads.value) * pages.page_tokens.value;
  const int head_at = head_rows * (pages.key_row_bytes + pages.value_row_bytes);
  const int key_at = head_at + row * pages.key_row_bytes;
  const int value_at =
      head_at + pages.page_tokens.value * pages.key_row_bytes + row * pages.value_row_bytes;
  std::byte* start = pages.pool + number * kPageBytes;
  return {start + key_at, start + value_at};
}

// A piece of a new key or value, as it is stored: in a float8 page it has half the bytes.
struct NewPiece {
  SW_WAVE_FN void StoreAt(std::byte* to, bool float8) const {
    if (float8) {
      As<WordPair>(to) = {{words.at[0], words.at[1]}};
    } else {
      As<Words>(to) = words;
    }
  }

  int token;
  bool is_value;
  int offset;  // In bytes from the start of its stored row.
  Words words;
};

// Eight 16-bit elements, divided by `scale`, as float8 in the first two words.
SW_WAVE_FN Words Quantize(const Words& piece, DType dtype, float scale) {
  Words narrow = {};
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const auto pair = UnpackPair(piece.at[i], dtype);
    const uint32_t bytes = RoundToFloat8(pair.at[0] / scale) | RoundToFloat8(pair.at[1] / scale)
                                                                   << 8;
    narrow.at[i / 2] |= bytes << (i % 2 * 16);
  }
  return narrow;
}

// The block writes one KV head's new `tokens` to their pages. It cuts each row of k and v into
// `pieces`, which may be more than it has, and shows them all to `also`. Every thread calls
// `meanwhile` once, while its first piece is on its way.
template <int kThreads, class Meanwhile, class Also>
SW_WAVE_FN void Append(const std::byte* plan, const Segment& segment, DType stored, int kv_head,
                       KeyRange tokens, int pieces, Meanwhile meanwhile, Also also) {
  const bool float8 = stored == DType::kFloat8E4M3;
  const int element_bytes = stored == DType::kFloat32 ? 4 : 2;
  const int count = std::max(tokens.end - tokens.begin, 0) * 2 * pieces;
  const auto read = [&](int i, int& bytes) {
    const int row = i / pieces;
    const int piece = i - row * pieces;
    NewPiece fresh = {.token = tokens.begin + row / 2,
                      .is_value = row % 2 != 0,
                      .offset = piece * (float8 ? kPieceBytes / 2 : kPieceBytes)};
    const int dim = fresh.is_value ? segment.value_dim : segment.head_dim;
    bytes = BytesInPiece(dim * element_bytes, piece);
    const Strided& source = fresh.is_value ? segment.v : segment.k;
    const int in_row = piece * kPieceBytes;
    fresh.words = ReadPiece(
        source.At(0, segment.first_key + (fresh.token - segment.stored_keys), kv_head) + in_row,
        bytes);
    return fresh;
  };

  int i = wave::ThreadIndex();
  int bytes = 0;
  NewPiece fresh = {};
  if (i < count) fresh = read(i, bytes);
  meanwhile();
#pragma unroll 1
  while (i < count) {
    const KeyAndValue rows = FindInPages(plan, segment, kv_head, fresh.token);
    if (float8) {
      const float scale = fresh.is_value ? segment.value_scale : segment.key_scale;
      fresh.words = Quantize(fresh.words, segment.dtype, scale);
    }
    std::byte* to = fresh.is_value ? rows.value : rows.key;
    if (bytes > 0) fresh.StoreAt(to + fresh.offset, float8);
    also(fresh);
    i += kThreads;
    if (i < count) fresh = read(i, bytes);
  }
}

}  // namespace sidewarp::kernels::mma

#endif  // SIDEWARP_KERNELS_CUDA_MMA_PAGES_H_
