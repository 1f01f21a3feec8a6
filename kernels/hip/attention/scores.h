// What the options do to a step's scores.
#ifndef SIDEWARP_KERNELS_HIP_ATTENTION_SCORES_H_
#define SIDEWARP_KERNELS_HIP_ATTENTION_SCORES_H_
#include <algorithm>
#include <cfloat>
#include <limits>
#include <numbers>

#include "kernels/hip/attention/elements.h"
#include "kernels/hip/attention/work.h"

namespace sidewarp::kernels::hip {

inline constexpr float kHidden = -std::numeric_limits<float>::infinity();
inline constexpr float kLog2E = std::numbers::log2e_v<float>;

// Keys by rows: K times the transpose of Q. A lane has one row, and its scores lie just as the
// product with V takes their weights.
template <int kKeys>
using Scores = SumTile<kKeys, kWaveRows>;

SW_WAVE_FN float Tanh(float x) {
  // Near 0 the exponential would cancel, so there it is Lambert's continued fraction.
  const float s = x * x;
  const float below = wave::MulAdd(wave::MulAdd(wave::MulAdd(28, s, 3150), s, 62370), s, 135135);
  const float above = x * s * wave::MulAdd(wave::MulAdd(27, s, 2772), s, 45045);
  const bool near = s < 1;
  const float part =
      (near ? above : 2) / (near ? below : Exp2(2 * kLog2E * __builtin_fabsf(x)) + 1);
  return near ? x - part : __builtin_copysignf(1 - part, x);
}

// Scale, softcap and ALiBi, for the lane's `row` and the keys from `first_key` on.
template <int kKeys>
SW_WAVE_FN void Adjust(const Work& work, Row row, int first_key, Scores<kKeys>& scores) {
  const Request& request = work.request;
  scores.Map([scale = work.segment.scale](float score, int, int) { return score * scale; });
  if (const float cap = request.softcap; cap != 0) {
    const float inverse = __builtin_fminf(1 / cap, FLT_MAX);
    scores.Map([&](float score, int, int) { return cap * Tanh(score * inverse); });
  }
  if (request.alibi_slopes != nullptr) {
    const float slope = wave::LoadReadOnly(request.alibi_slopes + row.head);
    const auto behind = static_cast<float>(work.segment.position + (row.query - first_key));
    scores.Map([&](float score, int key, int) {
      return score - slope * __builtin_fabsf(behind - static_cast<float>(key));
    });
  }
}

template <int kKeys>
SW_WAVE_FN void AddMask(const Work& work, Row row, int first_key, Scores<kKeys>& scores) {
  const Request& request = work.request;
  if (request.mask.data == nullptr) return;
  const std::byte* entries = request.mask.At(work.sequence, row.query, row.head);
  const auto add = [&](auto bias_at) {
    scores.Map([&](float score, int key, int) {
      // Keys past the end read the last one's entry, and are hidden later.
      const int64_t at = std::min(first_key + key, work.segment.keys - 1);
      const float bias = bias_at(entries + at * request.mask_key_stride);
      return bias == kHidden ? bias : score + bias;
    });
  };
  if (const DType dtype = request.mask_dtype; dtype == DType::kBool) {
    add([](const std::byte* entry) { return LoadGlobal<uint8_t>(entry) != 0 ? 0 : kHidden; });
  } else if (dtype == DType::kFloat32) {
    add([](const std::byte* entry) { return LoadGlobal<float>(entry); });
  } else {
    add([&](const std::byte* entry) { return Unpack(LoadGlobal<uint16_t>(entry), dtype).at[0]; });
  }
}

// Hides the keys outside the `window` of the lane's row, and so those past the sequence's end.
template <int kKeys>
SW_WAVE_FN void Hide(KeyRange window, int first_key, Scores<kKeys>& scores) {
  const int skipped = window.begin - first_key;
  const auto width = static_cast<uint32_t>(window.end - window.begin);
  scores.Map([&](float score, int key, int) {
    return static_cast<uint32_t>(key - skipped) < width ? score : kHidden;
  });
}

}  // namespace sidewarp::kernels::hip

#endif  // SIDEWARP_KERNELS_HIP_ATTENTION_SCORES_H_
