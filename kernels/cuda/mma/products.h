// The two matrix products of a step. `first_key` is the step's first row in its tile.
#ifndef SIDEWARP_KERNELS_CUDA_MMA_PRODUCTS_H_
#define SIDEWARP_KERNELS_CUDA_MMA_PRODUCTS_H_
#include <cstdint>

#include "kernels/cuda/mma/fragments.h"

namespace sidewarp::kernels::mma {

// A warp's queries as mma takes them, from its registers if it has enough.
template <class C>
class Queries {
 public:
  using QueryTile = Shared<C>::QueryTile;

  SW_WAVE_FN explicit Queries(const QueryTile& tile) : tile_(tile) {
    if constexpr (C::kHoldsQueries) {
#pragma unroll
      for (int i = 0; i < kHeld; ++i) held_[i] = Load(i % C::kFragments, i / C::kFragments);
    }
  }

  SW_WAVE_FN const QueryTile& tile() const { return tile_; }

  // 16 rows by 16 dims.
  SW_WAVE_FN Words Fragment(int down, int along) const {
    return C::kHoldsQueries ? held_[along * C::kFragments + down] : Load(down, along);
  }

 private:
  static constexpr int kHeld = C::kHoldsQueries ? C::kFragments * C::kDim / 16 : 1;

  SW_WAVE_FN Words Load(int down, int along) const {
    const int offset = tile_.Offset(C::WarpRow() + LaneIndex() % 16, LaneIndex() / 16);
    return LoadMatrices(tile_.Moved(offset, 16 * down, 2 * along));
  }

  const QueryTile& tile_;
  Words held_[kHeld];
};

template <class C>
  requires(!C::kFloat32)
SW_WAVE_FN Scores<C> MultiplyKeys(const Queries<C>& queries,
                                  const typename Shared<C>::KeyTile& keys, int first_key) {
  const int lane = LaneIndex();
  const int key_offset = keys.Offset(first_key + lane / 16 * 8 + lane % 8, lane / 8 % 2);
  // Two pieces of a key are 16 dims, or 32 of float8.
  constexpr int kDepths = C::kFloat8 ? 2 : 1;
  Scores<C> products;
#pragma unroll
  for (int piece = 0; piece < Shared<C>::KeyTile::kPieces; piece += 2) {
    Words a[kDepths][C::kFragments];
#pragma unroll
    for (int i = 0; i < kDepths * C::kFragments; ++i) {
      const int depth = i / C::kFragments, f = i % C::kFragments;
      a[depth][f] = queries.Fragment(f, piece / 2 * kDepths + depth);
    }
#pragma unroll
    for (int key = 0; key < C::kStepKeys; key += 16) {
      const Words loaded = LoadMatrices(keys.Moved(key_offset, key, piece));
#pragma unroll
      for (int i = 0; i < 2 * kDepths; ++i) {
        const int depth = i / 2, half = i % 2;
        const WordPair b = C::kFloat8
                               ? WidenFloat8(loaded.at[2 * half + depth])
                               : WordPair{{loaded.at[size_t{2} * half], loaded.at[2 * half + 1]}};
#pragma unroll
        for (int f = 0; f < C::kFragments; ++f) {
          Mma<C::kOperand>(products.c[f][key / 8 + half], a[depth][f], b.at[0], b.at[1]);
        }
      }
    }
  }
  return products;
}

// Adds the weighted values to `sums`.
template <class C>
  requires(!C::kFloat32)
SW_WAVE_FN void MultiplyValues(const Scores<C>& weights, const typename Shared<C>::KeyTile& values,
                               int first_key, Sums<C>& sums) {
  const int offset = values.Offset(first_key + LaneIndex() % 16, LaneIndex() / 16);
#pragma unroll
  for (int key = 0; key < C::kStepKeys; key += 16) {
    Words a[C::kFragments];
#pragma unroll
    for (int i = 0; i < 4 * C::kFragments; ++i) {
      const float* pair = &weights.c[i / 4][key / 8 + i / 2 % 2][i % 2 * 2];
      a[i / 4].at[i % 4] = PackPair(pair[0], pair[1], C::kOperand);
    }
    const auto add = [&](int columns, uint32_t b0, uint32_t b1) {
#pragma unroll
      for (int f = 0; f < C::kFragments; ++f) Mma<C::kOperand>(sums.c[f][columns], a[f], b0, b1);
    };
#pragma unroll
    for (int piece = 0; piece < Shared<C>::KeyTile::kPieces; piece += 2) {
      const Words loaded = LoadMatricesTransposed(values.Moved(offset, key, piece));
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        if constexpr (C::kFloat8) {
          // A word has two dims of one key, and then of the next.
          const WordPair b0 = WidenFloat8(PermuteBytes(loaded.at[size_t{2} * half], 0x3120));
          const WordPair b1 = WidenFloat8(PermuteBytes(loaded.at[2 * half + 1], 0x3120));
          add(2 * (piece + half), b0.at[0], b1.at[0]);
          add(2 * (piece + half) + 1, b0.at[1], b1.at[1]);
        } else {
          add(piece + half, loaded.at[size_t{2} * half], loaded.at[2 * half + 1]);
        }
      }
    }
  }
}

// Tensor cores would round float32, so it takes plain arithmetic on the same fragments.
template <class C>
  requires(C::kFloat32)
SW_WAVE_FN Scores<C> MultiplyKeys(const Queries<C>& queries,
                                  const typename Shared<C>::KeyTile& keys, int first_key) {
  Scores<C> products;
#pragma unroll 2
  for (int piece = 0; piece < Shared<C>::KeyTile::kPieces; ++piece) {
    products.ForEach([&](float& product, int slot, int element) {
      const Quad q = As<Quad>(queries.tile().Piece(products.RowOf(slot), piece));
      const Quad k = As<Quad>(keys.Piece(first_key + products.ColumnOf(element), piece));
      // Short sums, added up, lose less than one long one.
      float part = q.at[0] * k.at[0];
#pragma unroll
      for (int i = 1; i < 4; ++i) part = wave::MulAdd(q.at[i], k.at[i], part);
      product += part;
    });
  }
  return products;
}

template <class C>
  requires(C::kFloat32)
SW_WAVE_FN void MultiplyValues(const Scores<C>& weights, const typename Shared<C>::KeyTile& values,
                               int first_key, Sums<C>& sums) {
  static_assert(Scores<C>::kSlots == 2 && Scores<C>::kElements == 4);
#pragma unroll 1
  for (int key = 0; key < C::kStepKeys; ++key) {
    float weight[2];
#pragma unroll
    for (int slot = 0; slot < 2; ++slot) {
      const float early = key % 2 == 0 ? weights.at(slot, 0) : weights.at(slot, 1);
      const float late = key % 2 == 0 ? weights.at(slot, 2) : weights.at(slot, 3);
      weight[slot] = ShuffleFloat(key < 8 ? early : late, (LaneIndex() & ~3) + key / 2 % 4);
    }
    const int offset = values.Offset(first_key + key, LaneIndex() / 2 % 2) + LaneIndex() % 2 * 8;
    sums.ForEach([&](float& sum, int slot, int element) {
      const float value =
          As<wave::Vector<float, 2>>(values.Moved(offset, 0, element / 2 * 2)).at[element % 2];
      sum = wave::MulAdd(weight[slot], value, sum);
    });
  }
}

}  // namespace sidewarp::kernels::mma

#endif  // SIDEWARP_KERNELS_CUDA_MMA_PRODUCTS_H_
