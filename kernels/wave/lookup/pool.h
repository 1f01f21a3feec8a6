// The inner loop of a lookup: one lane pools its piece of some rows.
#ifndef SIDEWARP_KERNELS_WAVE_LOOKUP_POOL_H_
#define SIDEWARP_KERNELS_WAVE_LOOKUP_POOL_H_

#include <limits>

#include "kernels/wave/lookup/rows.h"
#include "kernels/wave/lookup/window.h"

namespace sidewarp::kernels::wave::lookup {

// It changes no bits, for rows are pooled in their order.
inline constexpr int kRowsInFlight = 8;

inline constexpr float kLowest = -std::numeric_limits<float>::infinity();

inline constexpr int kPieceQuads = kMaxPieceColumns / 4;

struct Pooled {
  Quad quads[kPieceQuads];
};

SW_WAVE_FN Pooled EmptyPool(Pooling pooling) {
  const float empty = pooling == Pooling::kMax ? kLowest : 0;
  Pooled pooled;
#pragma unroll
  for (Quad& quad : pooled.quads) quad = {{empty, empty, empty, empty}};
  return pooled;
}

// Pools min(count, kRows) rows from `begin` on, all loaded before any is used. It has no branches,
// which would keep the loads from being issued together. REQUIRES: count >= kFewest.
template <class Reader, bool kMax, int kFewest, int kRows>
SW_WAVE_FN void PoolStep(const Window& window, int begin, int count, Piece piece, Pooled& pooled) {
  static_assert(kRows <= Window::kSlack);
  typename Reader::Loaded loaded[kRows] = {};
#pragma unroll
  for (int i = 0; i < kRows; ++i) {
    const intptr_t row = window.row[begin + i];
    if ((i < kFewest || i < count) && row >= 0) {
      loaded[i] = Reader::Load(reinterpret_cast<const std::byte*>(row), piece);
    }
  }
  if (kRows > 1) ScheduleBarrier();
#pragma unroll
  for (int i = 0; i < kRows; ++i) {
    const bool in_bag = i < kFewest || i < count;
    // A row that is left out has been loaded as zeros, and gets a weight of zero.
    const float weight = in_bag ? window.weight[begin + i] : 0;
    const float bias = kMax && in_bag && window.row[begin + i] >= 0 ? -0.0F : kLowest;
#pragma unroll
    for (int column = 0; column < Reader::kColumns; ++column) {
      const float value = Reader::Decode(loaded[i], column);
      float& result = pooled.quads[column / 4].at[column % 4];
      result = kMax ? MaxOrNan(result, MulAdd(value, weight, bias)) : MulAdd(value, weight, result);
    }
  }
}

template <class Reader, bool kMax>
SW_WAVE_FN void PoolSteps(const Window& window, int begin, int end, Piece piece, Pooled& pooled) {
  constexpr int kHalf = kRowsInFlight / 2;
#pragma unroll 1
  for (; end - begin > kHalf; begin += kRowsInFlight) {
    PoolStep<Reader, kMax, kHalf + 1, kRowsInFlight>(window, begin, end - begin, piece, pooled);
  }
  if (end - begin > 1) {
    PoolStep<Reader, kMax, 2, kHalf>(window, begin, end - begin, piece, pooled);
  } else if (end - begin == 1) {
    PoolStep<Reader, kMax, 1, 1>(window, begin, 1, piece, pooled);
  }
}

// Pools the window's rows [begin, end) into `pooled`. REQUIRES: piece.count > 0.
SW_WAVE_FN void PoolRows(const FeaturePlan& feature, const Window& window, int begin, int end,
                         Piece piece, Pooled& pooled) {
  VisitReader(feature.format, [&]<class Reader>(Reader) {
    if (feature.pooling == Pooling::kMax) {
      PoolSteps<Reader, true>(window, begin, end, piece, pooled);
    } else {
      PoolSteps<Reader, false>(window, begin, end, piece, pooled);
    }
  });
}

}  // namespace sidewarp::kernels::wave::lookup

#endif  // SIDEWARP_KERNELS_WAVE_LOOKUP_POOL_H_
