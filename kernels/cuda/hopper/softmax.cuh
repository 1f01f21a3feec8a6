// The running softmax of one thread's two rows.
#ifndef SIDEWARP_KERNELS_CUDA_HOPPER_SOFTMAX_CUH_
#define SIDEWARP_KERNELS_CUDA_HOPPER_SOFTMAX_CUH_

#include <cmath>

#include "kernels/cuda/hopper/fragment.cuh"
#include "kernels/cuda/hopper/plan.h"
#include "kernels/cuda/hopper/wgmma.cuh"

namespace sidewarp::kernels::cuda::hopper {

// Where a softmax ends: each row's denominator is its sum times e to its logit.
struct Totals {
  SW_DEVICE void AddSink(float sink) {
#pragma unroll
    for (int row = 0; row < kThreadRows; ++row) {
      const float top = fmaxf(logits[row], sink);
      shares[row] = __expf(logits[row] - top);
      sums[row] = sums[row] * shares[row] + __expf(sink - top);
      logits[row] = top;
    }
  }

  // What the row's weighted sum of values is to be multiplied by.
  SW_DEVICE float Normalizer(int row) const {
    return sums[row] == 0 ? 0 : shares[row] * Reciprocal(sums[row]);
  }
  SW_DEVICE float Lse(int row) const { return logits[row] + __logf(sums[row]); }

  float logits[kThreadRows];
  float sums[kThreadRows];
  float shares[kThreadRows] = {1, 1};  // What a weight is worth, relative to the logit.
};

// Weights are taken relative to a reference score, which need not be the row's maximum.
class RunningSoftmax {
 public:
  SW_DEVICE Totals Finish(float unit) const {
    return {.logits = {reference_[0] * unit, reference_[1] * unit},
            .sums = {QuadSum(total_[0]), QuadSum(total_[1])}};
  }

 protected:
  // Makes choose(row, its highest score) each row's reference. What has been summed with earlier
  // weights must be multiplied by `corrections`. Returns, in all lanes, whether the offsets would
  // serve another tile.
  template <int kKeys, class Choose>
  SW_DEVICE bool SetReferences(Fragment<kKeys>& scores, float (&corrections)[kThreadRows],
                               Choose choose) {
    float highest[kThreadRows], base[kThreadRows];
    scores.RowMaxima(highest);
#pragma unroll
    for (int row = 0; row < kThreadRows; ++row) {
      const float reference = choose(row, highest[row]);
      base[row] = reference == -INFINITY ? 0 : reference;
      corrections[row] = Exp2((reference_[row] - base[row]) * log2_unit_);
      total_[row] *= corrections[row];
      reference_[row] = reference;
      offset_[row] = -base[row] * log2_unit_;
    }
    // Unless all rows have a reference of modest size, it is subtracted here, exactly.
    const float largest = fmaxf(fabsf(reference_[0]), fabsf(reference_[1]));
    const bool modest = __all_sync(kAllLanes, largest * log2_unit_ <= kMaxOffset);
    if (!modest) {
      scores.ForEach([&](float& score, int row, int) { score -= base[row]; });
      offset_[0] = offset_[1] = 0;
    }
    return modest;
  }

  SW_DEVICE float WeightOf(float score, int row) const {
    return Exp2(fmaf(score, log2_unit_, offset_[row]));
  }

  float log2_unit_ = 1;
  float reference_[kThreadRows] = {-INFINITY, -INFINITY};
  float offset_[kThreadRows] = {};  // -reference * log2_unit
  float total_[kThreadRows] = {};   // Of this thread's weights alone.

 private:
  // Above this, an offset's own rounding error would show in the weights.
  static constexpr float kMaxOffset = 1024;
};

// For 16-bit weights, the reference need only be near enough to the maximum that none overflows. So
// most tiles are weighed without looking for their maximum, and the sum of their weights tells
// afterwards whether that was safe.
class Softmax : public RunningSoftmax {
 public:
  SW_DEVICE void Reset(const Scoring& scoring) {
    *this = {};
    log2_unit_ = scoring.log2_unit;
  }

  // Whether the next tile may be weighed without MoveReference. The same in all lanes.
  SW_DEVICE bool settled() const { return settled_; }

  // Raises each row's reference to its highest score.
  template <int kKeys>
  SW_DEVICE void MoveReference(Fragment<kKeys>& scores, float (&corrections)[kThreadRows]) {
    settled_ = SetReferences(scores, corrections, [&](int row, float highest) {
      return fmaxf(reference_[row], highest);
    });
  }

  // Fails, in all lanes, if a weight is too large. It cannot fail right after MoveReference.
  template <class Element, int kKeys>
  SW_DEVICE bool TryWeigh(const Fragment<kKeys>& scores, Packed (&weights)[kKeys / 16]) {
    float sums[kThreadRows] = {-0.0F, -0.0F};  // Adding to -0 takes no instruction.
    const auto weigh = [&](float low, float high, int row) {
      low = WeightOf(low, row);
      high = WeightOf(high, row);
      sums[row] += low + high;
      return PackPair<Element>(low, high);
    };
#pragma unroll
    for (int step = 0; step < kKeys / 16; ++step) scores.Pack(step, weights[step], weigh);
    static_assert(Fragment<kKeys>::kRowElements < kMaxWeight);
    if (__any_sync(kAllLanes, fmaxf(sums[0], sums[1]) > kMaxWeight)) return false;
    total_[0] += sums[0];
    total_[1] += sums[1];
    return true;
  }

 private:
  static constexpr float kMaxWeight = 1024;  // Well within float16.

  bool settled_ = false;
};

// float8 has so little range that a long tail of small weights would vanish beside one large one.
// So its reference also falls, when a tile's maximum is far below it.
class Float8Softmax : public RunningSoftmax {
 public:
  SW_DEVICE void Reset(const Scoring& scoring) {
    *this = {};
    log2_unit_ = scoring.log2_unit;
  }

  // Whether the next tile may be weighed without MoveReference. The same in all lanes.
  SW_DEVICE bool settled() const { return patience_ > 0; }

  template <int kKeys>
  SW_DEVICE void MoveReference(Fragment<kKeys>& scores, float (&corrections)[kThreadRows]) {
    const float bit = Reciprocal(log2_unit_);  // What doubles a weight.
    const bool modest = SetReferences(scores, corrections, [&](int row, float highest) {
      maximum_[row] = fmaxf(maximum_[row], highest);
      return fmaxf(fminf(maximum_[row], highest + kGapBits * bit), maximum_[row] - kFallBits * bit);
    });
    for (float& offset : offset_) offset += kUnitBits;
    patience_ = modest ? kPatience : 0;
  }

  // Fails, in all lanes, if a weight is too large. It cannot fail right after MoveReference.
  //
  // A product takes the bytes of a word for neighbouring keys. They are two pairs, 8 keys apart,
  // and the values are transposed into the same order.
  template <class Element, int kKeys>
  SW_DEVICE bool TryWeigh(Fragment<kKeys>& scores, Packed (&weights)[kKeys / kProductBytes]) {
    float sums[kThreadRows] = {-0.0F, -0.0F};
    float largest = 0;  // Of the sums of 8 weights.
#pragma unroll
    for (int step = 0; step < kKeys / kProductBytes; ++step) {
      float parts[kThreadRows] = {-0.0F, -0.0F};
#pragma unroll
      for (int n = 0; n < 4; ++n) {
        const int row = n % 2;
        float quad[4];
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          quad[i] = WeightOf(scores.at(row, 8 * step + n / 2 * 4 + i), row);
        }
        parts[row] += (quad[0] + quad[1]) + (quad[2] + quad[3]);
        weights[step][n] = PackQuad(quad);
      }
      for (int row = 0; row < kThreadRows; ++row) sums[row] += parts[row];
      largest = fmaxf(largest, fmaxf(parts[0], parts[1]));
    }
    static_assert(8 * kUnitWeight < kMaxWeight);
    if (__any_sync(kAllLanes, largest > kMaxWeight)) return false;
    total_[0] += sums[0];
    total_[1] += sums[1];
    if (__any_sync(kAllLanes, fminf(sums[0], sums[1]) < kFaintSum)) --patience_;
    return true;
  }

  SW_DEVICE Totals Finish(float unit) const {
    Totals totals = RunningSoftmax::Finish(unit);
    for (float& sum : totals.sums) sum /= kUnitWeight;
    return totals;
  }

  // The weight of a score that equals the reference.
  static constexpr int kUnitBits = 5;
  static constexpr float kUnitWeight = 1 << kUnitBits;

 private:
  static constexpr float kMaxWeight = 448;
  // The reference is the row's maximum, but at most kGapBits above that of the tile. To keep the
  // sums from overflowing, it stays within kFallBits of the former.
  static constexpr float kGapBits = 4;
  static constexpr float kFallBits = 24;
  // After this many tiles in which some thread's weights are faint, the reference moves.
  static constexpr int kPatience = 8;
  static constexpr float kFaintSum = 0.25F;

  float maximum_[kThreadRows] = {-INFINITY, -INFINITY};  // Of the tiles that moved the reference.
  int patience_ = 0;
};

}  // namespace sidewarp::kernels::cuda::hopper

#endif  // SIDEWARP_KERNELS_CUDA_HOPPER_SOFTMAX_CUH_
