// The running softmax of one thread's two rows.
#ifndef SIDEWARP_KERNELS_CUDA_HOPPER_SOFTMAX_CUH_
#define SIDEWARP_KERNELS_CUDA_HOPPER_SOFTMAX_CUH_

#include <cmath>

#include "kernels/cuda/hopper/fragment.cuh"
#include "kernels/cuda/hopper/plan.h"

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

// Weights are taken relative to a reference score. It need not be the row's maximum, only near
// enough that no weight overflows. So most tiles are weighed without looking for their maximum, and
// the sum of their weights tells afterwards whether that was safe.
class Softmax {
 public:
  SW_DEVICE void Reset(const Scoring& scoring) {
    *this = {};
    log2_unit_ = scoring.log2_unit;
  }

  // Whether the next tile may be weighed without MoveReference. The same in all lanes.
  SW_DEVICE bool settled() const { return settled_; }

  // Raises each row's reference to its highest score. What has been summed with earlier weights
  // must be multiplied by `corrections`.
  template <int kKeys>
  SW_DEVICE void MoveReference(Fragment<kKeys>& scores, float (&corrections)[kThreadRows]) {
    MoveReferenceTo(scores, corrections,
                    [](float reference, float highest) { return fmaxf(reference, highest); });
  }

  // Fails, in all lanes, if a weight is too large. It cannot fail right after MoveReference.
  template <class Element, int kKeys>
  SW_DEVICE bool TryWeigh(const Fragment<kKeys>& scores, Packed (&weights)[kKeys / 16]) {
    float sums[kThreadRows] = {-0.0F, -0.0F};  // Adding to -0 takes no instruction.
    const auto weigh = [&](float low, float high, int row) {
      low = Exp2(fmaf(low, log2_unit_, offset_[row]));
      high = Exp2(fmaf(high, log2_unit_, offset_[row]));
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

  SW_DEVICE Totals Finish(float unit) const {
    return {.logits = {reference_[0] * unit, reference_[1] * unit},
            .sums = {QuadSum(total_[0]), QuadSum(total_[1])}};
  }

 protected:
  // Makes each row's reference choose(reference, highest score), which is at least that score.
  template <int kKeys, class Choose>
  SW_DEVICE void MoveReferenceTo(Fragment<kKeys>& scores, float (&corrections)[kThreadRows],
                                 Choose choose) {
    float base[kThreadRows];
#pragma unroll
    for (int row = 0; row < kThreadRows; ++row) {
      const float reference = choose(reference_[row], scores.RowMax(row));
      base[row] = reference == -INFINITY ? 0 : reference;
      corrections[row] = Exp2((reference_[row] - base[row]) * log2_unit_);
      total_[row] *= corrections[row];
      reference_[row] = reference;
      offset_[row] = -base[row] * log2_unit_;
    }
    // Until all rows have a reference of modest size, it is subtracted here, exactly.
    const float largest = fmaxf(fabsf(reference_[0]), fabsf(reference_[1]));
    settled_ = __all_sync(kAllLanes, largest * log2_unit_ <= kMaxOffset);
    if (!settled_) {
      scores.ForEach([&](float& score, int row, int) { score -= base[row]; });
      offset_[0] = offset_[1] = 0;
    }
  }

  static constexpr float kMaxWeight = 1024;  // Well within float16.
  // Above this, an offset's own rounding error would show in the weights.
  static constexpr float kMaxOffset = 1024;

  float log2_unit_ = 1;
  float reference_[kThreadRows] = {-INFINITY, -INFINITY};
  float offset_[kThreadRows] = {};  // -reference * log2_unit
  float total_[kThreadRows] = {};   // Of this thread's weights alone.
  bool settled_ = false;
};

}  // namespace sidewarp::kernels::cuda::hopper

#endif  // SIDEWARP_KERNELS_CUDA_HOPPER_SOFTMAX_CUH_
