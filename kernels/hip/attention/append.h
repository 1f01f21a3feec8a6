// The kernel that writes new keys and values to their pages. A wave takes 16 tokens of a KV head.
#ifndef SIDEWARP_KERNELS_HIP_ATTENTION_APPEND_H_
#define SIDEWARP_KERNELS_HIP_ATTENTION_APPEND_H_
#include <algorithm>

#include "kernels/hip/attention/elements.h"
#include "kernels/hip/attention/work.h"

namespace sidewarp::kernels::hip {

// To the nearest even, saturating.
SW_WAVE_FN uint32_t RoundToFloat8(float value) {
  constexpr uint32_t kLeastExponent = 127 - 6;
  const float magnitude = __builtin_fminf(__builtin_fabsf(value), 448);
  const uint32_t exponent = std::max(BitsOf(magnitude) >> 23, uint32_t{kLeastExponent});
  // Beside a float 2^20 times as large, it is rounded to a count of float8's steps.
  const uint32_t steps = BitsOf(magnitude + wave::FloatFromBits((exponent + 20) << 23)) & 0x1F;
  const uint32_t bits = (exponent - kLeastExponent) * 8 + steps + (BitsOf(value) >> 31 << 7);
  return __builtin_isnan(value) ? 0x7F : bits;
}

// The wave copies one row, four elements to a lane.
SW_WAVE_FN void AppendRow(const Request& request, const std::byte* from, std::byte* to, int dims,
                          float scale) {
  constexpr DType kHalf = DType::kFloat16;  // Or bfloat16.
  const size_t dim = size_t{4} * (wave::ThreadIndex() % wave::kWaveSize);
  const int left = dims - static_cast<int>(dim);
  if (request.dtype == DType::kFloat32) {
    return StoreSome(to + 4 * dim, left, LoadSome<DType::kFloat32, 4>(from + 4 * dim, left));
  }
  const Elements<kHalf, 4> four = LoadSome<kHalf, 4>(from + 2 * dim, left);
  if (request.layout.dtype != DType::kFloat8E4M3) return StoreSome(to + 2 * dim, left, four);
  Elements<DType::kFloat8E4M3, 4> narrow = {};
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const float value = Unpack(four.words[i / 2], request.dtype).at[i % 2];
    narrow.words[0] |= RoundToFloat8(value / scale) << 8 * i;
  }
  StoreSome(to + dim, left, narrow);
}

SW_WAVE_FN void AppendTokens(const Arguments& arguments) {
  const int unit = WaveUnit();
  if (unit >= arguments.end_unit - arguments.first_unit) return;
  const Work work = FindWork(arguments, unit);
  const Request& request = work.request;
  const Segment& segment = work.segment;
  const KeysAndValues cache(work);
#pragma unroll 1
  for (int row = work.first_row; row < work.first_row + work.rows; ++row) {
    const int token = segment.keys - segment.rows + row;
    AppendRow(request, request.k.At(0, segment.first_key + row, work.kv_head),
              cache.Keys(token).first, request.head_dim, segment.key_scale);
    AppendRow(request, request.v.At(0, segment.first_key + row, work.kv_head),
              cache.Values(token).first, request.value_dim, segment.value_scale);
  }
}

}  // namespace sidewarp::kernels::hip

#endif  // SIDEWARP_KERNELS_HIP_ATTENTION_APPEND_H_
