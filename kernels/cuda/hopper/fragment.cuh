// One thread's share of a warp's 16 rows of a product.
#ifndef SIDEWARP_KERNELS_CUDA_HOPPER_FRAGMENT_CUH_
#define SIDEWARP_KERNELS_CUDA_HOPPER_FRAGMENT_CUH_

#include "kernels/cuda/hopper/ptx.cuh"

namespace sidewarp::kernels::cuda::hopper {

// A thread holds two rows, 8 apart, and of each a pair of columns out of every 8. The four lanes of
// a quad hold whole rows between them.
inline constexpr int kThreadRows = 2;

SW_DEVICE int RowInWarp(int row) { return Lane() / 4 + 8 * row; }
SW_DEVICE int FirstColumn() { return Lane() % 4 * 2; }

// How far a thread's element number `i` of a row is from its first.
constexpr int ColumnStep(int i) { return i / 2 * 8 + i % 2; }

SW_DEVICE float QuadMax(float value) {
  value = fmaxf(value, __shfl_xor_sync(kAllLanes, value, 1));
  return fmaxf(value, __shfl_xor_sync(kAllLanes, value, 2));
}

SW_DEVICE float QuadSum(float value) {
  value += __shfl_xor_sync(kAllLanes, value, 1);
  return value + __shfl_xor_sync(kAllLanes, value, 2);
}

// 16 columns of a Fragment in pairs of 16-bit elements, as a product's A and StoreMatrices take
// them. Pair n is of row n % 2.
using Packed = uint32_t[4];

template <int kColumns>
struct Fragment {
  static constexpr int kRowElements = kColumns / 4;

  SW_DEVICE float& at(int row, int i) { return values[i / 2 * 4 + row * 2 + i % 2]; }

  // Calls visit(element, row, i).
  template <class Visit>
  SW_DEVICE void ForEach(Visit visit) {
#pragma unroll
    for (int n = 0; n < kColumns / 2; ++n) visit(values[n], n / 2 % 2, n / 4 * 2 + n % 2);
  }

  // Like ForEach, but may skip the elements from column `columns` on. Its branches also keep the
  // compiler from starting so many long visits at once that registers spill.
  template <class Visit>
  SW_DEVICE void ForEachBefore(int columns, Visit visit) {
#pragma unroll
    for (int i = 0; i < kRowElements; ++i) {
      if (i % 4 == 0 && ColumnStep(i) >= columns) break;
      visit(at(0, i), 0, i);
      visit(at(1, i), 1, i);
    }
  }

  SW_DEVICE void ScaleRows(const float (&factors)[kThreadRows]) {
    ForEach([&](float& value, int row, int) { value *= factors[row]; });
  }

  SW_DEVICE float RowMax(int row) {
    float pair[2] = {at(row, 0), at(row, 1)};
#pragma unroll
    for (int i = 2; i < kRowElements; ++i) pair[i % 2] = fmaxf(pair[i % 2], at(row, i));
    return QuadMax(fmaxf(pair[0], pair[1]));
  }

  // Makes each pair of neighbours in the 16 columns from 16 * `step` into pack(low, high, row).
  template <class PackOne>
  SW_DEVICE void Pack(int step, Packed& packed, PackOne pack) const {
#pragma unroll
    for (int n = 0; n < 4; ++n)
      packed[n] = pack(values[8 * step + 2 * n], values[8 * step + 2 * n + 1], n % 2);
  }

  float values[kColumns / 2];
};

}  // namespace sidewarp::kernels::cuda::hopper

#endif  // SIDEWARP_KERNELS_CUDA_HOPPER_FRAGMENT_CUH_
