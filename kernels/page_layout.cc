#include "kernels/page_layout.h"

#include <algorithm>

#include "kernels/attention.h"

namespace sidewarp::kernels {
namespace {

int32_t RowBytes(DType dtype, int32_t dim) {
  return (dim * static_cast<int32_t>(SizeOf(dtype)) + 15) / 16 * 16;
}

double BytesPerToken(const PageLayout& layout) {
  return static_cast<double>(kPageBytes) * layout.block_pages() / layout.page_tokens;
}

}  // namespace

PageLayout PageLayout::For(DType dtype, int32_t kv_heads, int32_t head_dim, int32_t value_dim) {
  static_assert(size_t{kPageTokenStep} * 2 * kMaxHeadDim * sizeof(float) <= kPageBytes);
  PageLayout layout = {.dtype = dtype,
                       .kv_heads = kv_heads,
                       .head_dim = head_dim,
                       .value_dim = value_dim,
                       .key_row_bytes = RowBytes(dtype, head_dim),
                       .value_row_bytes = RowBytes(dtype, value_dim)};
  const int32_t steps = static_cast<int32_t>(kPageBytes) / kPageTokenStep /
                        (layout.key_row_bytes + layout.value_row_bytes);
  // Short blocks waste less at a sequence's end, so a longer one has to pack a tenth better.
  PageLayout best;
  for (layout.page_heads = std::min(kv_heads, steps); layout.page_heads > 0; --layout.page_heads) {
    layout.page_tokens = steps / layout.page_heads * kPageTokenStep;
    if (best.page_heads == 0 || BytesPerToken(layout) < 0.9 * BytesPerToken(best)) best = layout;
  }
  return best;
}

}  // namespace sidewarp::kernels
