// Turns one row's products with a run of keys into softmax weights.
#if defined(SIDEWARP_KERNELS_CPU_ATTENTION_SOFTMAX_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SIDEWARP_KERNELS_CPU_ATTENTION_SOFTMAX_INL_H_
#undef SIDEWARP_KERNELS_CPU_ATTENTION_SOFTMAX_INL_H_
#else
#define SIDEWARP_KERNELS_CPU_ATTENTION_SOFTMAX_INL_H_
#endif

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <span>

#include "hwy/contrib/math/math-inl.h"
#include "kernels/cpu/attention/attend_block.h"
#include "kernels/cpu/attention/products-inl.h"
#include "kernels/cpu/attention/rows-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sidewarp::kernels::cpu::HWY_NAMESPACE {

inline constexpr float kHidden = -std::numeric_limits<float>::infinity();

// One row's scores for up to kTileKeys keys, with room up to whole vectors.
struct Scores {
  float* data;
  int64_t first_key;
  size_t keys;
};

// exp(x) for x <= 0, within about an ulp. Unlike Highway's, it passes NaN on, and it gives 0 in
// place of subnormals, which would slow the products down.
HWY_INLINE Floats ExpOfNonPositive(Floats x) {
  const FloatTag d;
  // Adding this rounds to a whole n and leaves n + 127, the exponent field of 2^n, in the low bits.
  const Floats shifter = hn::Set(d, 0x1.8p23f + 127);
  const Floats shifted = hn::MulAdd(x, hn::Set(d, 0x1.715476p0f), shifter);
  const Floats n = hn::Sub(shifted, shifter);
  const Floats power =
      hn::BitCast(d, hn::ShiftLeft<23>(hn::BitCast(hn::RebindToUnsigned<FloatTag>(), shifted)));
  // x - n ln 2, with ln 2 in two parts, of which the first multiplies exactly.
  const Floats rest =
      hn::NegMulAdd(n, hn::Set(d, 0x1.7f7d1cp-20f), hn::NegMulAdd(n, hn::Set(d, 0x1.62e4p-1f), x));
  Floats series = hn::Set(d, 1.0f / 5040);
  for (const float term : {1.0f / 720, 1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f, 1.0f, 1.0f}) {
    series = hn::MulAdd(series, rest, hn::Set(d, term));
  }
  return hn::IfThenZeroElse(hn::Lt(x, hn::Set(d, -87)), hn::Mul(series, power));
}

inline void Scale(float factor, float* values, size_t count) {
  const FloatTag d;
  for (size_t i = 0; i < count; i += kLanes) {
    hn::StoreU(hn::Mul(hn::LoadU(d, values + i), hn::Set(d, factor)), d, values + i);
  }
}

inline void Softcap(float cap, Scores scores) {
  const FloatTag d;
  for (size_t i = 0; i < scores.keys; i += kLanes) {
    const Floats score = hn::LoadU(d, scores.data + i);
    const Floats capped = hn::Mul(hn::Tanh(d, hn::Div(score, hn::Set(d, cap))), hn::Set(d, cap));
    hn::StoreU(hn::IfThenElse(hn::IsNaN(score), score, capped), d, scores.data + i);
  }
}

inline void AddAlibi(float slope, int64_t position, Scores scores) {
  const FloatTag d;
  const Floats behind = hn::Set(d, static_cast<float>(position - scores.first_key));
  for (size_t i = 0; i < scores.keys; i += kLanes) {
    const Floats distance = hn::AbsDiff(behind, hn::Iota(d, i));
    hn::StoreU(hn::NegMulAdd(hn::Set(d, slope), distance, hn::LoadU(d, scores.data + i)), d,
               scores.data + i);
  }
}

inline void ApplyMask(const AttentionMask& mask, int64_t batch_index, const Row& row,
                      Scores scores) {
  const auto size = static_cast<int64_t>(SizeOf(mask.dtype));
  const uint8_t* entries =
      static_cast<const uint8_t*>(mask.data) +
      size * (batch_index * mask.batch_stride + row.head * mask.head_stride +
              row.query * mask.query_stride + scores.first_key * mask.key_stride);
  uint8_t gathered[kTileKeys * sizeof(float)];
  if (mask.key_stride != 1) {
    for (int64_t i = 0; i < static_cast<int64_t>(scores.keys); ++i) {
      std::memcpy(gathered + i * size, entries + i * mask.key_stride * size, size);
    }
    entries = gathered;
  }

  if (mask.dtype == DType::kBool) {
    for (size_t i = 0; i < scores.keys; ++i) {
      const float score = scores.data[i];
      scores.data[i] = entries[i] != 0 ? score : kHidden;
    }
    return;
  }
  const FloatTag d;
  float biases[kTileKeys];
  WidenRow(mask.dtype, entries, scores.keys, biases);
  for (size_t i = 0; i < scores.keys; i += kLanes) {
    const Floats bias = hn::LoadU(d, biases + i);
    const Floats biased = hn::Add(hn::LoadU(d, scores.data + i), bias);
    hn::StoreU(hn::IfThenElse(hn::Eq(bias, hn::Set(d, kHidden)), bias, biased), d, scores.data + i);
  }
}

// Hides the keys outside the row's window, and the padding.
inline void ApplyWindow(const Row& row, Scores scores) {
  const auto index_of = [&](int64_t key) {
    return std::clamp<int64_t>(key - scores.first_key, 0, static_cast<int64_t>(scores.keys));
  };
  std::fill_n(scores.data, index_of(row.window.first), kHidden);
  std::fill(scores.data + index_of(row.window.end), scores.data + PadToVectors(scores.keys),
            kHidden);
}

// Turns products into scores, in the contract's order.
inline void FinishScores(const AttentionProblem& problem, int64_t batch_index, const Row& row,
                         Scores scores) {
  Scale(problem.scale, scores.data, scores.keys);
  if (problem.softcap != 0) Softcap(problem.softcap, scores);
  if (problem.alibi_slopes) AddAlibi((*problem.alibi_slopes)[row.head], row.position, scores);
  if (problem.mask) ApplyMask(*problem.mask, batch_index, row, scores);
  ApplyWindow(row, scores);
}

// Takes each row's scores into its softmax and replaces them by their weights. `keep` gets the
// factors by which the weights of earlier keys shrink. The rows go in step, so that each has work
// while another's waits for a result.
template <size_t kRows = kStripRows>
HWY_NOINLINE void Weigh(std::span<Row> rows, Matrix<float> scores, size_t keys, float* keep) {
  if constexpr (kRows > 1) {
    if (rows.size() < kRows) return Weigh<kRows - 1>(rows, scores, keys, keep);
  }
  const FloatTag d;
  Floats tops[kRows], bases[kRows], totals[kRows];
  for (size_t r = 0; r < kRows; ++r) tops[r] = hn::Set(d, rows[r].top);
  for (size_t i = 0; i < keys; i += kLanes) {
    for (size_t r = 0; r < kRows; ++r) tops[r] = hn::Max(tops[r], hn::LoadU(d, scores[r] + i));
  }
  for (size_t r = 0; r < kRows; ++r) {
    const Floats top = hn::MaxOfLanes(d, tops[r]);
    // While every key is hidden, -inf - -inf must not make a NaN.
    bases[r] = hn::IfThenZeroElse(hn::Eq(top, hn::Set(d, kHidden)), top);
    keep[r] = hn::GetLane(ExpOfNonPositive(hn::Sub(hn::Set(d, rows[r].top), bases[r])));
    rows[r].top = hn::GetLane(top);
    totals[r] = hn::Zero(d);
  }
  for (size_t i = 0; i < keys; i += kLanes) {
    for (size_t r = 0; r < kRows; ++r) {
      const Floats weights = ExpOfNonPositive(hn::Sub(hn::LoadU(d, scores[r] + i), bases[r]));
      hn::StoreU(weights, d, scores[r] + i);
      totals[r] = hn::Add(totals[r], weights);
    }
  }
  for (size_t r = 0; r < kRows; ++r) {
    rows[r].total = rows[r].total * keep[r] + hn::ReduceSum(d, totals[r]);
  }
}

}  // namespace sidewarp::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SIDEWARP_KERNELS_CPU_ATTENTION_SOFTMAX_INL_H_
