// The two matrix products of a step. `first_key` is the step's first row in its tile.
#ifndef SIDEWARP_KERNELS_CUDA_MMA_PRODUCTS_H_
#define SIDEWARP_KERNELS_CUDA_MMA_PRODUCTS_H_
#include <cmath>
#include <cstdint>

#include "kernels/cuda/mma/fragments.h"

namespace sidewarp::kernels::mma {

template <class C>
  requires(!C::kFloat32)
SW_WAVE_FN Scores<C> MultiplyKeys(const typename Shared<C>::QueryTile& queries,
                                  const typename Shared<C>::KeyTile& keys, int first_key) {
  const int lane = LaneIndex();
  const int query_offset = queries.Offset(C::WarpRow() + lane % 16, lane / 16);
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
      a[depth][f] = LoadMatrices(queries.Moved(query_offset, 16 * f, piece * kDepths + 2 * depth));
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

// Zeroes the infinities and NaNs of a pair, and notes in `found` that there were some.
template <DType kType>
SW_WAVE_FN uint32_t KeepFinite(uint32_t pair, uint32_t& found) {
  constexpr uint32_t kExponents = kType == DType::kFloat16 ? 0x7C007C00 : 0x7F807F80;
  constexpr uint32_t kSteps = kType == DType::kFloat16 ? 0x04000400 : 0x00800080;
  const uint32_t carries = ((pair & kExponents) + kSteps) & 0x80008000;
  found |= carries;
  return pair & ~((carries >> 15) * 0xFFFF);
}

// Adds the weighted values to `sums`. With kFiniteOnly it takes the others for zeros, and returns
// whether this lane met any.
template <class C, bool kFiniteOnly>
  requires(!C::kFloat32)
SW_WAVE_FN bool MultiplyValues(const Scores<C>& weights, const typename Shared<C>::KeyTile& values,
                               int first_key, Sums<C>& sums) {
  const int offset = values.Offset(first_key + LaneIndex() % 16, LaneIndex() / 16);
  uint32_t found = 0;
#pragma unroll
  for (int key = 0; key < C::kStepKeys; key += 16) {
    Words a[C::kFragments];
#pragma unroll
    for (int i = 0; i < 4 * C::kFragments; ++i) {
      const float* pair = &weights.c[i / 4][key / 8 + i / 2 % 2][i % 2 * 2];
      a[i / 4].at[i % 4] = PackPair(pair[0], pair[1], C::kOperand);
    }
    const auto add = [&](int columns, uint32_t b0, uint32_t b1) {
      if constexpr (kFiniteOnly) {
        b0 = KeepFinite<C::kOperand>(b0, found);
        b1 = KeepFinite<C::kOperand>(b1, found);
      }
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
  return found != 0;
}

// Tensor cores would round float32, so it takes plain arithmetic on the same fragments.
template <class C>
  requires(C::kFloat32)
SW_WAVE_FN Scores<C> MultiplyKeys(const typename Shared<C>::QueryTile& queries,
                                  const typename Shared<C>::KeyTile& keys, int first_key) {
  Scores<C> products;
#pragma unroll 2
  for (int piece = 0; piece < Shared<C>::KeyTile::kPieces; ++piece) {
    products.ForEach([&](float& product, int slot, int element) {
      const Quad q = As<Quad>(queries.Piece(products.RowOf(slot), piece));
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

template <class C, bool kFiniteOnly>
  requires(C::kFloat32)
SW_WAVE_FN bool MultiplyValues(const Scores<C>& weights, const typename Shared<C>::KeyTile& values,
                               int first_key, Sums<C>& sums) {
  static_assert(Scores<C>::kSlots == 2 && Scores<C>::kElements == 4);
  bool found = false;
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
      float value =
          As<wave::Vector<float, 2>>(values.Moved(offset, 0, element / 2 * 2)).at[element % 2];
      if (kFiniteOnly && !std::isfinite(value)) {
        found = true;
        value = 0;
      }
      sum = wave::MulAdd(weight[slot], value, sum);
    });
  }
  return found;
}

// Adds the infinities and NaNs among the values to the rows that see them. `shown` has a bit for
// each of the lane's scores, slot by slot.
template <class C>
SW_WAVE_FN void AddNonFiniteValues(uint32_t shown, const typename Shared<C>::KeyTile& values,
                                   int first_key, Sums<C>& sums) {
  constexpr int kElements = Scores<C>::kElements;
#pragma unroll 1
  for (int i = 0; i < C::kStepKeys; ++i) {
    const int owner = (LaneIndex() & ~3) + i % 4;
    const uint32_t sees = Shuffle(shown, owner) >> (i / 4);
    const int key = first_key + Scores<C>::ColumnOf(i / 4, owner);
    // A lane's dims repeat every two pieces.
    constexpr int kPeriod = 2 * kPieceBytes / C::kStoredBytes / 4;
    int offsets[kPeriod];
#pragma unroll
    for (int j = 0; j < kPeriod; ++j) {
      const int byte = DimOf<C>(j) * C::kStoredBytes;
      offsets[j] = values.Offset(key, byte / kPieceBytes) + byte % kPieceBytes;
    }
#pragma unroll
    for (int j = 0; j < sums.kElements; ++j) {
      const float value =
          ReadFloat(values.Moved(offsets[j % kPeriod], 0, j / kPeriod * 2), C::kStored);
      const float spoiler = std::isfinite(value) ? -0.0F : value;  // Adding -0 changes no bit.
#pragma unroll
      for (int slot = 0; slot < sums.kSlots; ++slot) {
        if ((sees >> (slot * kElements) & 1) != 0) sums.at(slot, j) += spoiler;
      }
    }
  }
}

}  // namespace sidewarp::kernels::mma

#endif  // SIDEWARP_KERNELS_CUDA_MMA_PRODUCTS_H_
