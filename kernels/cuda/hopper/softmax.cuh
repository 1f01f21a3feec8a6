// The running softmax of one thread's two rows.
#ifndef SIDEWARP_KERNELS_CUDA_HOPPER_SOFTMAX_CUH_
#define SIDEWARP_KERNELS_CUDA_HOPPER_SOFTMAX_CUH_

#include <cmath>

#include "kernels/cuda/hopper/fragment.cuh"
#include "kernels/cuda/hopper/plan.h"

namespace sidewarp::kernels::cuda::hopper {

// Weights are taken relative to a reference score. It need not be the row's maximum, only near
// enough that no weight overflows, so it seldom moves and the output is seldom rescaled.
class Softmax {
 public:
  struct RowResult {
    float normalizer;  // What the row's weighted sum of values is to be multiplied by.
    float lse;
  };

  SW_DEVICE explicit Softmax(const Scoring& scoring) : log2_unit_(scoring.log2_unit) {}

  // Turns scores into weights. If it returns true, which it does in all lanes or in none, what has
  // been summed with earlier weights must be multiplied by `corrections`.
  template <int kKeys>
  SW_DEVICE bool Weigh(Fragment<kKeys>& scores, float (&corrections)[kThreadRows]) {
    float top[kThreadRows];
#pragma unroll
    for (int row = 0; row < kThreadRows; ++row) {
      float pair[2] = {scores.at(row, 0), scores.at(row, 1)};
#pragma unroll
      for (int i = 2; i < scores.kRowElements; ++i) {
        pair[i % 2] = fmaxf(pair[i % 2], scores.at(row, i));
      }
      top[row] = fmaxf(pair[0], pair[1]);
    }
    const bool moved = __any_sync(kAllLanes, top[0] > limit_[0] || top[1] > limit_[1]);
    if (moved) MoveReference(scores, top, corrections);

    scores.ForEach([&](float& score, int row, int i) {
      score = Exp2(fmaf(score, log2_unit_, offset_[row]));
      total_[row] += score;
    });
    return moved;
  }

  SW_DEVICE RowResult Finish(int row, float unit, float sink) const {
    float total = QuadSum(total_[row]);
    float reference = reference_[row] * unit;
    float share = 1;
    if (sink != -INFINITY) {
      const float top = fmaxf(reference, sink);
      share = reference == top ? 1 : __expf(reference - top);
      total = total * share + __expf(sink - top);
      reference = top;
    }
    return {.normalizer = total == 0 ? 0 : share * Reciprocal(total),
            .lse = reference + __logf(total)};
  }

 private:
  static constexpr float kLog2MaxWeight = 8;
  // Above this, an offset's own rounding error would show in the weights.
  static constexpr float kMaxOffset = 1024;

  template <int kKeys>
  SW_DEVICE void MoveReference(Fragment<kKeys>& scores, const float (&top)[kThreadRows],
                               float (&corrections)[kThreadRows]) {
    float base[kThreadRows];
#pragma unroll
    for (int row = 0; row < kThreadRows; ++row) {
      const float reference = fmaxf(reference_[row], QuadMax(top[row]));
      base[row] = reference == -INFINITY ? 0 : reference;
      corrections[row] = Exp2((reference_[row] - base[row]) * log2_unit_);
      total_[row] *= corrections[row];
      reference_[row] = reference;
      offset_[row] = -base[row] * log2_unit_;
      limit_[row] = fmaf(kLog2MaxWeight, Reciprocal(log2_unit_), reference);
    }
    // Huge scores have their reference subtracted exactly, and come back here for every tile.
    if (__any_sync(kAllLanes, fmaxf(fabsf(offset_[0]), fabsf(offset_[1])) > kMaxOffset)) {
      scores.ForEach([&](float& score, int row, int) { score -= base[row]; });
      offset_[0] = offset_[1] = 0;
      limit_[0] = limit_[1] = -INFINITY;
    }
  }

  float log2_unit_;
  float reference_[kThreadRows] = {-INFINITY, -INFINITY};
  float limit_[kThreadRows] = {-INFINITY, -INFINITY};  // A higher score moves the reference.
  float offset_[kThreadRows] = {};                     // -reference * log2_unit
  float total_[kThreadRows] = {};                      // Of this thread's weights alone.
};

}  // namespace sidewarp::kernels::cuda::hopper

#endif  // SIDEWARP_KERNELS_CUDA_HOPPER_SOFTMAX_CUH_
