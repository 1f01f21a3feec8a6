// The inner loop of a lookup: one lane pools its piece of some rows.
#ifndef SIDEWARP_KERNELS_WAVE_LOOKUP_POOL_H_
#define SIDEWARP_KERNELS_WAVE_LOOKUP_POOL_H_

#include <limits>
#include <type_traits>

#include "kernels/wave/lookup/rows.h"
#include "kernels/wave/lookup/window.h"

namespace sidewarp::kernels::wave::lookup {

// It changes no bits, for rows are pooled in their order.
inline constexpr int kRowsInFlight = 8;
// The biases of so many quantised rows are added to a sum at once.
inline constexpr int kBiasRows = 4;

inline constexpr int kPieceQuads = kMaxPieceColumns / 4;

struct Pooled {
  Quad quads[kPieceQuads];

  SW_WAVE_FN float& operator[](int column) { return quads[column / 4].at[column % 4]; }
};

SW_WAVE_FN Pooled EmptyPool(bool max) {
  const float empty = max ? -std::numeric_limits<float>::infinity() : 0;
  Pooled pooled;
#pragma unroll
  for (Quad& quad : pooled.quads) quad = {{empty, empty, empty, empty}};
  return pooled;
}

// Pools kRows loaded rows, in their order.
template <class Reader, bool kMax, int kRows>
SW_WAVE_FN void PoolLoaded(const typename Reader::Loaded* loaded, const float* weights, Piece piece,
                           Pooled& pooled) {
  float factors[kRows];
  float offsets[kRows];
  float offset_sum = 0;
#pragma unroll
  for (int i = 0; i < kRows; ++i) {
    const float weight = weights[i];
    factors[i] = weight * Reader::kUnit;
    offsets[i] = -0.0F;
    if constexpr (Reader::kScaled) {
      const Vector<float, 2> own = Reader::ScaleAndBias(loaded[i], piece);
      factors[i] *= own.at[0];
      offsets[i] = weight * own.at[1];
      offset_sum = MulAdd(weight, own.at[1], offset_sum);
    }
  }
  if (Reader::kScaled && !kMax) {
#pragma unroll
    for (int column = 0; column < Reader::kColumns; ++column) pooled[column] += offset_sum;
  }
#pragma unroll
  for (int i = 0; i < kRows; ++i) {
#pragma unroll
    for (int column = 0; column < Reader::kColumns; ++column) {
      const float value = Reader::Decode(loaded[i], column);
      float& result = pooled[column];
      result = kMax ? MaxOrNan(result, MulAdd(value, factors[i], offsets[i]))
                    : MulAdd(value, factors[i], result);
    }
  }
}

// Pools min(count, kRows) rows from `begin` on, all loaded before any is used. Branches would keep
// the loads from being issued together, so a missing row is zeros in a sum, and the last row again
// in a maximum. REQUIRES: count >= kFewest.
template <class Reader, bool kMax, int kFewest, int kRows>
SW_WAVE_FN void PoolStep(const Window& window, int begin, int count, Piece piece, Pooled& pooled) {
  static_assert(kRows % kBiasRows == 0);
  const auto has = [&](int i) { return kMax || i < kFewest || i < count; };
  const auto slot = [&](int i) { return begin + (kMax && i >= kFewest ? Min(i, count - 1) : i); };
  typename Reader::Loaded loaded[kRows] = {};
#pragma unroll
  for (int i = 0; i < kRows; ++i) {
    const intptr_t row = window.row[slot(i)];
    if (has(i)) loaded[i] = Reader::Load(reinterpret_cast<const std::byte*>(row), piece);
  }
  ScheduleBarrier();
#pragma unroll
  for (int first = 0; first < kRows; first += kBiasRows) {
    float weights[kBiasRows];
#pragma unroll
    for (int i = 0; i < kBiasRows; ++i)
      weights[i] = has(first + i) ? window.weight[slot(first + i)] : 0;
    PoolLoaded<Reader, kMax, kBiasRows>(loaded + first, weights, piece, pooled);
  }
}

// Pools the window's rows [begin, end) into `pooled`. REQUIRES: piece.count > 0.
template <class Reader, bool kMax>
SW_WAVE_FN void PoolRows(const Window& window, int begin, int end, Piece piece, Pooled& pooled) {
  if constexpr (!Reader::kOdd && !kMax) {
#pragma unroll 1
    for (; end - begin >= kRowsInFlight; begin += kRowsInFlight) {
      PoolStep<Reader, kMax, kRowsInFlight, kRowsInFlight>(window, begin, kRowsInFlight, piece,
                                                           pooled);
    }
  }
#pragma unroll 1
  for (; begin < end; begin += kBiasRows) {
    PoolStep<Reader, kMax, 1, kBiasRows>(window, begin, end - begin, piece, pooled);
  }
}

// Calls visit(reader, max) with the feature's reader, and whether it pools by maximum as a type.
template <int kVariant, class Visitor>
SW_WAVE_FN void VisitPooling(const FeaturePlan& feature, Visitor visit) {
  constexpr bool kGeneral = kVariant == kGeneralVariant;
  VisitReader(kGeneral ? feature.reader : static_cast<ReaderKind>(kVariant), [&](auto reader) {
    if (kGeneral && feature.pooling == Pooling::kMax) {
      visit(reader, std::true_type());
    } else {
      visit(reader, std::false_type());
    }
  });
}

}  // namespace sidewarp::kernels::wave::lookup

#endif  // SIDEWARP_KERNELS_WAVE_LOOKUP_POOL_H_
