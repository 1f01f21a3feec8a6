// How cached keys and values lie in pages.
#ifndef SIDEWARP_KERNELS_PAGE_LAYOUT_H_
#define SIDEWARP_KERNELS_PAGE_LAYOUT_H_

#include <cstddef>
#include <cstdint>

#include "sidewarp/dtype.h"

namespace sidewarp::kernels {

// All pages have one size, whatever they hold, so a pool of them cannot fragment.
inline constexpr size_t kPageBytes = size_t{256} << 10;

// A page's tokens are a multiple of this, so that no tile of keys reaches across two pages.
inline constexpr int kPageTokenStep = 64;

// One layer of a cache is a list of blocks of `page_tokens` tokens. A block has a page for each
// `page_heads` KV heads. In a page each head has all its keys, a row a token, and then its values.
//
// Only the dims of tokens that have been appended are defined. All other bytes of a page, the
// padding of rows too, may be anything.
struct PageLayout {
  // REQUIRES: dtype is a float type, kv_heads >= 1, and both dims are from 1 to kMaxHeadDim.
  static PageLayout For(DType dtype, int32_t kv_heads, int32_t head_dim, int32_t value_dim);

  DType dtype = DType::kBFloat16;
  int32_t kv_heads = 0;
  int32_t head_dim = 0;
  int32_t value_dim = 0;
  int32_t key_row_bytes = 0;    // A multiple of 16.
  int32_t value_row_bytes = 0;  // Likewise.
  int32_t page_heads = 0;
  int32_t page_tokens = 0;

  constexpr int32_t block_pages() const { return (kv_heads + page_heads - 1) / page_heads; }

  // The place, in a layer's list of pages from token 0 on, of the one that holds this row.
  constexpr int64_t PageIndex(int64_t token, int32_t head) const {
    return token / page_tokens * block_pages() + head / page_heads;
  }
  // Where in that page the rows start, in bytes.
  constexpr int32_t KeyOffset(int64_t token, int32_t head) const {
    return HeadOffset(head) + static_cast<int32_t>(token % page_tokens) * key_row_bytes;
  }
  constexpr int32_t ValueOffset(int64_t token, int32_t head) const {
    return HeadOffset(head) + page_tokens * key_row_bytes +
           static_cast<int32_t>(token % page_tokens) * value_row_bytes;
  }
  constexpr int32_t HeadOffset(int32_t head) const {
    return head % page_heads * page_tokens * (key_row_bytes + value_row_bytes);
  }

  bool operator==(const PageLayout&) const = default;
};

}  // namespace sidewarp::kernels

#endif  // SIDEWARP_KERNELS_PAGE_LAYOUT_H_
