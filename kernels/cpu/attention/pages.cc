#include "kernels/cpu/attention/pages.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "sidewarp/narrow_float.h"

namespace sidewarp::kernels::cpu {
namespace {

// To nearest even.
uint8_t SaturateToFloat8(float value) {
  if (std::isnan(value)) return 0x7F;
  const uint32_t sign = std::signbit(value) ? 0x80 : 0;
  const float magnitude = std::min(std::abs(value), 448.0F);
  // Subnormals count in units of 2^-9, as the last bit of a float of 2^14 does.
  if (magnitude < 0x1p-6F) return sign | (std::bit_cast<uint32_t>(magnitude + 0x1p14F) & 0xF);
  auto bits = std::bit_cast<uint32_t>(magnitude);
  bits += 0x7FFFF + ((bits >> 20) & 1);
  return sign | ((bits >> 20) - ((127 - 7) << 3));
}

void StoreRow(const PagedAttentionProblem& problem, const HeadTensor<const void*>& tensor,
              int64_t token, int32_t head, size_t dim, float scale, std::byte* to) {
  const DType dtype = problem.step.dtype;
  const void* row = static_cast<const std::byte*>(tensor.data) +
                    (token * tensor.token_stride + head * tensor.head_stride) * SizeOf(dtype);
  if (dtype == problem.layout.dtype) {
    std::memcpy(to, row, dim * SizeOf(dtype));
    return;
  }
  for (size_t i = 0; i < dim; ++i) {
    const uint16_t bits = static_cast<const uint16_t*>(row)[i];
    const float value = dtype == DType::kFloat16 ? Float16ToFloat(bits) : BFloat16ToFloat(bits);
    to[i] = std::byte{SaturateToFloat8(value / scale)};
  }
}

}  // namespace

void AppendToken(const PagedAttentionProblem& problem, int64_t token) {
  const AttentionProblem& step = problem.step;
  const auto start = std::ranges::upper_bound(step.key_starts, token) - 1;
  const int64_t sequence = start - step.key_starts.begin();
  const CachedSequence& cached = problem.sequences[sequence];
  const int64_t position = cached.length + token - *start;
  const Pages pages(problem, sequence);
  const int32_t end_head = std::min(problem.end_kv_head, step.kv_heads);
  for (int32_t head = problem.first_kv_head; head < end_head; ++head) {
    StoreRow(problem, step.k, token, head, step.head_dim, cached.key_scale,
             pages.Key(position, head));
    StoreRow(problem, step.v, token, head, step.value_dim, cached.value_scale,
             pages.Value(position, head));
  }
}

}  // namespace sidewarp::kernels::cpu
