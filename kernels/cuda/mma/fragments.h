// A warp's rows of a matrix, spread over its lanes' registers as mma wants them.
#ifndef SIDEWARP_KERNELS_CUDA_MMA_FRAGMENTS_H_
#define SIDEWARP_KERNELS_CUDA_MMA_FRAGMENTS_H_
#include "kernels/cuda/mma/block_memory.h"

namespace sidewarp::kernels::mma {

// A lane has some `slots` of the rows, and of each some `elements`. The four lanes of a quad have
// the same rows.
template <int kFragments, int kColumns>
struct Fragments {
  static constexpr int kSlots = 2 * kFragments;
  static constexpr int kElements = kColumns / 4;

  static SW_WAVE_FN int RowOf(int slot) { return slot * 8 + LaneIndex() / 4; }
  static SW_WAVE_FN int ColumnOf(int element, int lane = LaneIndex()) {
    return element / 2 * 8 + element % 2 + lane % 4 * 2;
  }

  SW_WAVE_FN float& at(int slot, int element) {
    return c[slot / 2][element / 2][slot % 2 * 2 + element % 2];
  }
  SW_WAVE_FN float at(int slot, int element) const {
    return c[slot / 2][element / 2][slot % 2 * 2 + element % 2];
  }

  template <class Visit>
  SW_WAVE_FN void ForEach(Visit visit) {
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
#pragma unroll
      for (int element = 0; element < kElements; ++element) visit(at(slot, element), slot, element);
    }
  }

  float c[kFragments][kColumns / 8][4] = {};
};

// Of one step's keys: first products, then scores, then weights.
template <class C>
using Scores = Fragments<C::kFragments, C::kStepKeys>;

// The weighted values.
template <class C>
using Sums = Fragments<C::kFragments, C::kDim>;

// The dim that an element of Sums stands for. float8 values reach mma as even and odd dims.
template <class C>
SW_WAVE_FN int DimOf(int element) {
  if (!C::kFloat8) return Sums<C>::ColumnOf(element);
  return element / 4 * 16 + element % 2 * 2 + element / 2 % 2 + LaneIndex() % 4 * 4;
}

SW_WAVE_FN float ShuffleFloat(float value, int from_lane) {
  return wave::FloatFromBits(Shuffle(BitsOf(value), from_lane));
}

}  // namespace sidewarp::kernels::mma

#endif  // SIDEWARP_KERNELS_CUDA_MMA_FRAGMENTS_H_
