// Matrices that are spread over the registers of a wave, and their product.
#ifndef SIDEWARP_KERNELS_HIP_TILES_REGISTER_TILE_H_
#define SIDEWARP_KERNELS_HIP_TILES_REGISTER_TILE_H_

#include "kernels/hip/primitives.h"

namespace sidewarp::kernels::hip {

// A lane's place among the 16 x 4 that share a fragment.
struct Place {
  int line;     // The row of an operand, or the column of a product.
  int quarter;  // Of the other side.
};

SW_WAVE_FN Place OwnPlace() {
  const int thread = Pinned(wave::ThreadIndex());
  return {.line = thread & 15, .quarter = thread >> 4 & 3};
}

SW_WAVE_FN int WaveIndex() { return Uniform(wave::ThreadIndex() / wave::kWaveSize); }

// A lane holds eight neighbouring columns, so that one instruction loads two fragments. That
// reorders the terms of a product's sums, and alike in both operands.
inline constexpr int kPieceElements = 8;
inline constexpr int kPieceColumns = 4 * kPieceElements;  // Of the wave's pieces together.

template <DType kType>
using Piece = Elements<kType, kPieceElements>;

template <DType kType, int kRows, int kColumns>
struct RegisterTile {
  static_assert(kRows % kMfmaSide == 0 && kColumns % kPieceColumns == 0);

  // `load(row, column)` gives the Piece that starts there.
  template <class Load>
  SW_WAVE_FN static RegisterTile From(Load load) {
    const Place place = OwnPlace();
    RegisterTile tile;
#pragma unroll
    for (int i = 0; i < kRows / kMfmaSide; ++i) {
#pragma unroll
      for (int k = 0; k < kColumns / kPieceColumns; ++k) {
        tile.pieces[i][k] =
            load(i * kMfmaSide + place.line, k * kPieceColumns + place.quarter * kPieceElements);
      }
    }
    return tile;
  }

  SW_WAVE_FN Fragment<kType> fragment(int i, int k) const {
    Fragment<kType> half;
#pragma unroll
    for (int w = 0; w < half.kWords; ++w) {
      half.words[w] = pieces[i][k / 2].words[k % 2 * half.kWords + w];
    }
    return half;
  }

  Piece<kType> pieces[kRows / kMfmaSide][kColumns / kPieceColumns];
};

// In float32. at[i][j][r] is row 16 * i + 4 * quarter + r, and column 16 * j + line.
template <int kRows, int kColumns>
struct SumTile {
  static_assert(kRows % kMfmaSide == 0 && kColumns % kMfmaSide == 0);

  // Replaces each of the lane's elements by `change(element, row, column)`.
  template <class Change>
  SW_WAVE_FN void Map(Change change) {
    const Place place = OwnPlace();
#pragma unroll
    for (int i = 0; i < kRows / kMfmaSide; ++i) {
#pragma unroll
      for (int j = 0; j < kColumns / kMfmaSide; ++j) {
#pragma unroll
        for (int r = 0; r < 4; ++r) {
          at[i][j][r] = change(at[i][j][r], i * kMfmaSide + 4 * place.quarter + r,
                               j * kMfmaSide + place.line);
        }
      }
    }
  }

  Sums at[kRows / kMfmaSide][kColumns / kMfmaSide] = {};
};

// c += a times the transpose of b. Neighbouring instructions add to different sums.
template <DType kType, int kRows, int kColumns, int kDepth>
SW_WAVE_FN void AddProduct(const RegisterTile<kType, kRows, kDepth>& a,
                           const RegisterTile<kType, kColumns, kDepth>& b,
                           SumTile<kRows, kColumns>& c) {
#pragma unroll
  for (int k = 0; k < kDepth / kMfmaSide; ++k) {
#pragma unroll
    for (int i = 0; i < kRows / kMfmaSide; ++i) {
#pragma unroll
      for (int j = 0; j < kColumns / kMfmaSide; ++j) {
        c.at[i][j] = Mfma(a.fragment(i, k), b.fragment(j, k), c.at[i][j]);
      }
    }
  }
}

}  // namespace sidewarp::kernels::hip

#endif  // SIDEWARP_KERNELS_HIP_TILES_REGISTER_TILE_H_
