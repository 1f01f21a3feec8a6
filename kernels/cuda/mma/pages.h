// Finds a sequence's rows in its pages, and appends new ones.
#ifndef SIDEWARP_KERNELS_CUDA_MMA_PAGES_H_
#define SIDEWARP_KERNELS_CUDA_MMA_PAGES_H_
#include <cstddef>
#include <cstdint>

#include "kernels/cuda/mma/elements.h"
#include "kernels/cuda/mma/plan.h"
#include "kernels/page_layout.h"

namespace sidewarp::kernels::mma {

// One KV head's way through a list of pages.
class PageCursor {
 public:
  PageCursor() = default;
  // REQUIRES: `token` has a page.
  SW_WAVE_FN PageCursor(const std::byte* plan, const Pages& pages, int kv_head, int token) {
    const int since = token - pages.first_token;
    const int block = pages.page_tokens.Into(since);
    const int page = pages.page_heads.Into(kv_head);
    row_ = since - block * pages.page_tokens.value;
    head_offset_ = (kv_head - page * pages.page_heads.value) * pages.page_tokens.value *
                   (pages.key_row_bytes + pages.value_row_bytes);
    entry_at_ = pages.numbers_at + (block * pages.block_pages + page) * sizeof number_;
    number_ = As<uint32_t>(plan + entry_at_);
  }

  // REQUIRES: the token that it comes to has a page, and it passes over no page's start.
  SW_WAVE_FN void Advance(const std::byte* plan, const Pages& pages, int tokens) {
    row_ += tokens;
    if (row_ < pages.page_tokens.value) return;
    row_ = 0;
    entry_at_ += pages.block_pages * sizeof number_;
    number_ = As<uint32_t>(plan + entry_at_);
  }

  SW_WAVE_FN std::byte* Key(const Pages& pages) const {
    return Page(pages) + (head_offset_ + row_ * pages.key_row_bytes);
  }
  SW_WAVE_FN std::byte* Value(const Pages& pages) const {
    return Page(pages) + (head_offset_ + pages.page_tokens.value * pages.key_row_bytes +
                          row_ * pages.value_row_bytes);
  }

 private:
  SW_WAVE_FN std::byte* Page(const Pages& pages) const { return pages.pool + number_ * kPageBytes; }

  uint32_t entry_at_ = 0;  // In the plan. A pointer would take a register more.
  uint32_t number_ = 0;
  int head_offset_ = 0;
  int row_ = 0;
};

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
// `pieces`, which may be more than it has, and shows them all to `also`.
template <int kThreads, class Also>
SW_WAVE_FN void Append(const std::byte* plan, const Segment& segment, DType stored, int kv_head,
                       KeyRange tokens, int pieces, Also also) {
  const bool float8 = stored == DType::kFloat8E4M3;
  const int element_bytes = stored == DType::kFloat32 ? 4 : 2;
#pragma unroll 1
  for (int i = wave::ThreadIndex(); i < (tokens.end - tokens.begin) * 2 * pieces; i += kThreads) {
    const int row = i / pieces;
    const int piece = i - row * pieces;
    NewPiece fresh = {.token = tokens.begin + row / 2,
                      .is_value = row % 2 != 0,
                      .offset = piece * (float8 ? kPieceBytes / 2 : kPieceBytes)};
    const int dim = fresh.is_value ? segment.value_dim : segment.head_dim;
    const int bytes = BytesInPiece(dim * element_bytes, piece);
    const Strided& source = fresh.is_value ? segment.v : segment.k;
    const int in_row = piece * kPieceBytes;
    fresh.words =
        ReadPiece(source.At(0, fresh.token - segment.stored_keys, kv_head) + in_row, bytes);
    const PageCursor cursor(plan, segment.pages, kv_head, fresh.token);
    if (float8) {
      const float scale = fresh.is_value ? segment.value_scale : segment.key_scale;
      fresh.words = Quantize(fresh.words, segment.dtype, scale);
    }
    std::byte* to = fresh.is_value ? cursor.Value(segment.pages) : cursor.Key(segment.pages);
    if (bytes > 0) fresh.StoreAt(to + fresh.offset, float8);
    also(fresh);
  }
}

}  // namespace sidewarp::kernels::mma

#endif  // SIDEWARP_KERNELS_CUDA_MMA_PAGES_H_
