#include "server/kv/copies.h"

#include <algorithm>

#include "sidewarp/status_macros.h"

namespace sidewarp::server::kv {

absl::Status CopyPages(std::byte* pool, std::span<const PageCopy> copies, kernels::Stream& stream) {
  using kernels::kPageBytes;
  for (const PageCopy& copy : copies) {
    SW_RETURN_IF_ERROR(
        stream.Copy(pool + copy.to * kPageBytes, pool + copy.from * kPageBytes, kPageBytes));
  }
  return absl::OkStatus();
}

TokenCopy TokenCopy::Part(int64_t first, int64_t last) const {
  first = std::clamp<int64_t>(first, 0, end - start);
  const size_t skipped_rows = first * layout.kv_heads;
  TokenCopy part = *this;
  part.start += first;
  part.end = std::min(start + last, end);
  part.k += skipped_rows * layout.head_dim * SizeOf(layout.dtype);
  part.v += skipped_rows * layout.value_dim * SizeOf(layout.dtype);
  return part;
}

Work PriceCopy(const kernels::PageLayout& layout, int64_t tokens, const kernels::DeviceInfo& info) {
  // On a GPU, starting each head's small copies takes far longer than their bytes do.
  constexpr double kStartSeconds = 3e-6;
  const double rows = static_cast<double>(tokens) * layout.kv_heads;
  const double starts = info.is_host ? 0 : 2 * rows / layout.page_tokens;
  return {.memory_bytes = 2 * rows * (layout.key_row_bytes + layout.value_row_bytes),
          .surcharge_bytes = starts * kStartSeconds * info.bytes_per_second};
}

absl::Status CopyTokens(const TokenCopy& copy, kernels::Stream& stream) {
  const kernels::PageLayout& layout = copy.layout;
  for (int64_t token = copy.start, end = 0; token < copy.end; token = end) {
    end = std::min((token / layout.page_tokens + 1) * layout.page_tokens, copy.end);
    for (int32_t head = 0; head < layout.kv_heads; ++head) {
      const int64_t index = layout.PageIndex(token - copy.sequence.first_token, head);
      std::byte* page = copy.pool + copy.sequence.pages[index] * kernels::kPageBytes;
      const auto copy_rows = [&](std::byte* paged, size_t pitch, std::byte* tensor, size_t dim) {
        const size_t bytes = dim * SizeOf(layout.dtype);
        const size_t dense_pitch = layout.kv_heads * bytes;
        std::byte* dense = tensor + (token - copy.start) * dense_pitch + head * bytes;
        return copy.direction == TokenCopy::Direction::kToPages
                   ? stream.CopyRows(paged, pitch, dense, dense_pitch, bytes, end - token)
                   : stream.CopyRows(dense, dense_pitch, paged, pitch, bytes, end - token);
      };
      SW_RETURN_IF_ERROR(copy_rows(page + layout.KeyOffset(token, head), layout.key_row_bytes,
                                   copy.k, layout.head_dim));
      SW_RETURN_IF_ERROR(copy_rows(page + layout.ValueOffset(token, head), layout.value_row_bytes,
                                   copy.v, layout.value_dim));
    }
  }
  return absl::OkStatus();
}

}  // namespace sidewarp::server::kv
