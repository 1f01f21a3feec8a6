// The running softmax of one thread's two rows, with weights in e4m3.
#ifndef SIDEWARP_KERNELS_CUDA_HOPPER_FLOAT8_SOFTMAX_CUH_
#define SIDEWARP_KERNELS_CUDA_HOPPER_FLOAT8_SOFTMAX_CUH_

#include "kernels/cuda/hopper/softmax.cuh"

namespace sidewarp::kernels::cuda::hopper {

// Read as an integer, an e4m3 number is eight times its logarithm plus a constant, to within 3% of
// its value. So a weight's byte is a linear function of its score, and takes no exponential.
class Float8Softmax : public Softmax {
 public:
  // What a score equal to the reference weighs. It is three doublings below the largest e4m3, and
  // there the linear function has its mean error.
  static constexpr float kReferenceWeight = 56;

  // As MoveReference. For the tile that `starts_run`, a reference far above its scores comes down.
  template <int kKeys>
  SW_DEVICE void MoveReference(Fragment<kKeys>& scores, bool starts_run,
                               float (&corrections)[kThreadRows]) {
    const float lead = starts_run ? kMaxLead * Reciprocal(log2_unit_) : INFINITY;
    MoveReferenceTo(scores, corrections, [&](float reference, float highest) {
      return fmaxf(fminf(reference, highest + lead), highest);
    });
    if (starts_run) total_[0] = total_[1] = 0;
  }

  // Makes a product's A of each 32 keys. Fails, in all lanes, if a weight is too large or NaN.
  template <int kKeys>
  SW_DEVICE bool TryWeigh(const Fragment<kKeys>& scores, Packed (&weights)[kKeys / 32]) const {
    // The bits of a tiny float16 count in steps of 2^-24, so a conversion rounds and clamps them.
    constexpr float kStep = 0x1p-24F;
    const float slope = log2_unit_ * (8 * kStep);
    const float offsets[kThreadRows] = {fmaf(offset_[0], 8 * kStep, kReferenceByte * kStep),
                                        fmaf(offset_[1], 8 * kStep, kReferenceByte * kStep)};
    uint32_t largest = 0;
#pragma unroll
    for (int step = 0; step < kKeys / 16; ++step) {
      Packed pairs;
      scores.Pack(step, pairs, [&](float low, float high, int row) {
        return PackPositive(fmaf(low, slope, offsets[row]), fmaf(high, slope, offsets[row]));
      });
#pragma unroll
      for (int row = 0; row < kThreadRows; ++row) {
        largest = __vimax3_u16x2(largest, pairs[row], pairs[row + 2]);
        weights[step / 2][step % 2 * 2 + row] = __byte_perm(pairs[row], pairs[row + 2], 0x6420);
      }
    }
    // 0x7F is NaN, so each half must stay below 0x80 when one is added.
    return !__any_sync(kAllLanes, ((largest + 0x00010001) & 0xFF80FF80) != 0);
  }

  // Adds the true weights to the totals. Only `lse` needs them.
  template <int kKeys>
  SW_DEVICE void AddExactly(Fragment<kKeys>& scores) {
    scores.ForEach([&](float score, int row, int) {
      total_[row] += Exp2(fmaf(score, log2_unit_, offset_[row]));
    });
  }

  SW_DEVICE float& total(int row) { return total_[row]; }
  SW_DEVICE float reference(int row) const { return reference_[row]; }

  // Raises the row's reference to `other`'s. Returns what sums that were weighed relative to the
  // one and to the other must be multiplied by. The next tile must start a run.
  SW_DEVICE float2 Join(int row, float other) {
    const float own = reference_[row];
    reference_[row] = fmaxf(own, other);
    const float base = reference_[row] == -INFINITY ? 0 : reference_[row];
    return {Exp2((own - base) * log2_unit_), Exp2((other - base) * log2_unit_)};
  }

 private:
  static constexpr float kReferenceByte = 102;
  // How many doublings a run's reference may start above its first tile's maximum. More would move
  // it less often, and lose more of the small weights, which end 12 doublings below it.
  static constexpr float kMaxLead = 4;
};

}  // namespace sidewarp::kernels::cuda::hopper

#endif  // SIDEWARP_KERNELS_CUDA_HOPPER_FLOAT8_SOFTMAX_CUH_
