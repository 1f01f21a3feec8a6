// The attention of 16 rows over the keys so far. Each row is in the four lanes of its line.
#ifndef SIDEWARP_KERNELS_HIP_ATTENTION_RUNNING_ROWS_H_
#define SIDEWARP_KERNELS_HIP_ATTENTION_RUNNING_ROWS_H_

#include "kernels/hip/attention/output.h"
#include "kernels/hip/attention/values.h"

namespace sidewarp::kernels::hip {

// kType is that of the operands, and of the output.
template <DType kType, int kDim>
class RunningRows {
 public:
  // Turns scores into weights. All scores are yet to be multiplied by `scale`, which is above 0.
  template <int kKeys>
  SW_WAVE_FN void Weigh(const Scores<kKeys>& scores, float scale,
                        Fragment<kType> (&weights)[kKeys / kMfmaSide]) {
    float max = totals_.max;
#pragma unroll
    for (const auto& four : scores.at) {
#pragma unroll
      for (int r = 0; r < 4; ++r) max = __builtin_fmaxf(max, four[0][r]);
    }
    max = AcrossQuarters(max, [](float a, float b) { return __builtin_fmaxf(a, b); });
    const float base = BaseOf(max), factor = scale * kLog2E;
    const float shrink = Exp2((totals_.max - base) * factor);
    float sum = 0;
#pragma unroll
    for (int i = 0; i < kKeys / kMfmaSide; ++i) {
      float four[4];
#pragma unroll
      for (int r = 0; r < 4; ++r) {
        four[r] = Exp2(wave::MulAdd(scores.at[i][0][r] - base, factor, kWeightExponent));
        sum += four[r];
      }
      weights[i] = PackWeights(four);
#pragma unroll
      for (uint32_t& word : weights[i].words) word = Pinned(word);
    }
    totals_ = {max, Pinned(wave::MulAdd(totals_.sum, shrink, sum))};
#pragma unroll
    for (Sums& sums : sums_) sums *= shrink;
  }

  SW_WAVE_FN void Add(const Values<kType, kDim>& values, const Fragment<kType>& weights) {
#pragma unroll
    for (int i = 0; i < kLaneDims; ++i) sums_[i] = Mfma(values.Transposed(i), weights, sums_[i]);
  }

  // In a product, a weight of 0 would not hide a NaN or an infinity. So steps that hide anything
  // clear those, and afterwards this gives them to the rows whose `scores` are not kHidden. A NaN
  // comes as both infinities.
  SW_WAVE_FN void AddNonFinite(const Values<kType, kDim>& values, const Scores<kMfmaSide>& scores) {
    float shown[4];
#pragma unroll
    for (int r = 0; r < 4; ++r) shown[r] = scores.at[0][0][r] != kHidden ? 1 : 0;
    const Fragment<kType> weights = PackWeights(shown);
#pragma unroll 1
    for (int negative = 0; negative < 2; ++negative) {
      const float infinity = negative != 0 ? kHidden : -kHidden;
#pragma unroll
      for (int i = 0; i < kLaneDims; ++i) {
        const Sums seen = Mfma(values.Marks(i, negative != 0), weights, Sums{});
#pragma unroll
        for (int r = 0; r < 4; ++r) sums_[i][r] += seen[r] > 0 ? infinity : 0;
        wave::ScheduleBarrier();
      }
    }
  }

  // These are the rows from `first_row` on. `scale` is as for Weigh.
  SW_WAVE_FN void Finish(const Arguments& arguments, const Work& work, int first_row, float scale,
                         int value_dim) const {
    const float sum = AcrossQuarters(totals_.sum, [](float a, float b) { return a + b; });
    const Totals totals = {totals_.max * scale, sum * kWeightUnit};
    const Place place = OwnPlace();
    const int row = first_row + place.line;
    if (row >= work.rows) return;
    if (work.segment.splits == 1) {
      const RowWriter<kType> writer(work, row, totals, place.quarter == 0);
      ForEachRun(place, [&](int dim, const auto& run) { writer.Write(dim, value_dim - dim, run); });
      return;
    }
    std::byte* partial = work.Partial(arguments, work.split, row);
    if (place.quarter == 0) StoreGlobal(partial + TotalsOffset(work.request), totals);
    ForEachRun(place, [&](int dim, const auto& run) {
      StoreSome(partial + dim * sizeof(float), value_dim - dim, Narrow<DType::kFloat32>(run));
    });
  }

 private:
  static constexpr int kLaneDims = Values<kType, kDim>::kLaneDims;

  // float16 weights go up to 2^14. Small ones would be subnormal, which gfx90a's MFMA takes for 0.
  static constexpr int kWeightExponent = kType == DType::kFloat16 ? 14 : 0;
  static constexpr float kWeightUnit = 1.0F / (1 << kWeightExponent);

  template <class Combine>
  SW_WAVE_FN static float AcrossQuarters(float value, Combine combine) {
    const int lane = Pinned(wave::ThreadIndex()) & (wave::kWaveSize - 1);
    value = combine(value, Shuffle(value, lane ^ 16));
    return combine(value, Shuffle(value, lane ^ 32));
  }

  // For bfloat16, ties go up, in a third of the instructions. A NaN shows in the row's sum anyway.
  SW_WAVE_FN static Fragment<kType> PackWeights(const float (&four)[4]) {
    if constexpr (kType == DType::kBFloat16) {
      const auto rounded = [&](int i) { return BitsOf(four[i]) + 0x8000; };
      return {{PermuteBytes(rounded(1), rounded(0), kHighHalves),
               PermuteBytes(rounded(3), rounded(2), kHighHalves)}};
    } else {
      return Narrow<kType>(four);
    }
  }

  // The lane has four runs of neighbouring dims.
  template <class Visit>
  SW_WAVE_FN void ForEachRun(Place place, Visit visit) const {
#pragma unroll
    for (int r = 0; r < 4; ++r) {
      float run[kLaneDims];
#pragma unroll
      for (int i = 0; i < kLaneDims; ++i) run[i] = sums_[i][r] * kWeightUnit;
      visit((4 * place.quarter + r) * kLaneDims, run);
    }
  }

  Totals totals_;  // The sum is of this lane's weights alone.
  Sums sums_[kLaneDims] = {};
};

}  // namespace sidewarp::kernels::hip

#endif  // SIDEWARP_KERNELS_HIP_ATTENTION_RUNNING_ROWS_H_
