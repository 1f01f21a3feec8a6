// The inner loop of a lookup: one lane pools its piece of some rows.
#ifndef SIDEWARP_KERNELS_WAVE_LOOKUP_POOL_H_
#define SIDEWARP_KERNELS_WAVE_LOOKUP_POOL_H_

#include <limits>

#include "kernels/wave/lookup/rows.h"
#include "kernels/wave/lookup/window.h"

namespace sidewarp::kernels::wave::lookup {

// It changes no bits, for rows are pooled in their order.
inline constexpr int kRowsInFlight = 8;
// The biases of so many quantised rows are added to a sum at once.
inline constexpr int kBiasRows = 4;
// How many bags of one row a group works on at once.
inline constexpr int kSingles = 4;

inline constexpr float kLowest = -std::numeric_limits<float>::infinity();

inline constexpr int kPieceQuads = kMaxPieceColumns / 4;

struct Pooled {
  Quad quads[kPieceQuads];

  SW_WAVE_FN float& operator[](int column) { return quads[column / 4].at[column % 4]; }
};

SW_WAVE_FN Pooled EmptyPool(Pooling pooling) {
  const float empty = pooling == Pooling::kMax ? kLowest : 0;
  Pooled pooled;
#pragma unroll
  for (Quad& quad : pooled.quads) quad = {{empty, empty, empty, empty}};
  return pooled;
}

// Pools kRows loaded rows, in their order. One that is left out has been loaded as zeros, and has a
// weight of zero.
template <class Reader, bool kMax, int kRows>
SW_WAVE_FN void PoolLoaded(const typename Reader::Loaded* loaded, const float* weights,
                           const bool* present, Piece piece, Pooled& pooled) {
  float factors[kRows];
  float offsets[kRows];
  float offset_sum = -0.0F;
#pragma unroll
  for (int i = 0; i < kRows; ++i) {
    factors[i] = weights[i] * Reader::kUnit;
    offsets[i] = -0.0F;
    if constexpr (Reader::kScaled) {
      const Vector<float, 2> own = Reader::ScaleAndBias(loaded[i], piece);
      factors[i] *= own.at[0];
      offsets[i] = weights[i] * own.at[1];
      offset_sum = MulAdd(weights[i], own.at[1], offset_sum);
    }
  }
  if (Reader::kScaled && !kMax) {
#pragma unroll
    for (int column = 0; column < Reader::kColumns; ++column) pooled[column] += offset_sum;
  }
#pragma unroll
  for (int i = 0; i < kRows; ++i) {
    const float offset = present[i] ? offsets[i] : kLowest;
#pragma unroll
    for (int column = 0; column < Reader::kColumns; ++column) {
      const float value = Reader::Decode(loaded[i], column);
      float& result = pooled[column];
      result = kMax ? MaxOrNan(result, MulAdd(value, factors[i], offset))
                    : MulAdd(value, factors[i], result);
    }
  }
}

// Pools min(count, kRows) rows from `begin` on, all loaded before any is used. It has no branches,
// which would keep the loads from being issued together. With kFull, kRows rows are there and none
// is skipped.
template <class Reader, bool kMax, int kRows, bool kFull>
SW_WAVE_FN void PoolStep(const Window& window, int begin, int count, Piece piece, Pooled& pooled) {
  static_assert(kRows <= Window::kSlack && kRows % kBiasRows == 0);
  typename Reader::Loaded loaded[kRows] = {};
  bool present[kRows];
#pragma unroll
  for (int i = 0; i < kRows; ++i) {
    const intptr_t row = window.row[begin + i];
    present[i] = kFull || (i < count && row >= 0);
    if (present[i]) loaded[i] = Reader::Load(reinterpret_cast<const std::byte*>(row), piece);
  }
  ScheduleBarrier();
#pragma unroll
  for (int first = 0; first < kRows; first += kBiasRows) {
    float weights[kBiasRows];
#pragma unroll
    for (int i = 0; i < kBiasRows; ++i) {
      weights[i] = kFull || first + i < count ? window.weight[begin + first + i] : 0;
    }
    PoolLoaded<Reader, kMax, kBiasRows>(loaded + first, weights, present + first, piece, pooled);
  }
}

template <class Reader, bool kMax>
SW_WAVE_FN void PoolSteps(const Window& window, int begin, int end, Piece piece, Pooled& pooled) {
  constexpr int kHalf = kRowsInFlight / 2;
  if constexpr (!Reader::kOdd && !kMax) {
#ifndef SW_NO_FULL
    if (window.skipped_runs == 0) {
#pragma unroll 1
      for (; end - begin >= kRowsInFlight; begin += kRowsInFlight) {
        PoolStep<Reader, kMax, kRowsInFlight, true>(window, begin, kRowsInFlight, piece, pooled);
      }
    }
#endif
  }
  if constexpr (!Reader::kOdd) {
#pragma unroll 1
    for (; end - begin > kHalf; begin += kRowsInFlight) {
      PoolStep<Reader, kMax, kRowsInFlight, false>(window, begin, end - begin, piece, pooled);
    }
  }
#pragma unroll 1
  for (; begin < end; begin += kHalf) {
    PoolStep<Reader, kMax, kHalf, false>(window, begin, end - begin, piece, pooled);
  }
}

// Pools the window's rows [begin, end) into `pooled`. REQUIRES: piece.count > 0.
SW_WAVE_FN void PoolRows(const FeaturePlan& feature, const Window& window, int begin, int end,
                         Piece piece, Pooled& pooled) {
  VisitReader(feature.reader, [&]<class Reader>(Reader) {
    if (feature.pooling == Pooling::kMax) {
      PoolSteps<Reader, true>(window, begin, end, piece, pooled);
    } else {
      PoolSteps<Reader, false>(window, begin, end, piece, pooled);
    }
  });
}

// Adds each of the window's `slots` that is not negative to its own sum, with the bits that
// PoolRows would give. REQUIRES: piece.count > 0.
SW_WAVE_FN void SumSingles(const FeaturePlan& feature, const Window& window,
                           const int (&slots)[kSingles], Piece piece, Pooled (&sums)[kSingles]) {
  VisitReader(feature.reader, [&]<class Reader>(Reader) {
    typename Reader::Loaded loaded[kSingles] = {};
    bool present[kSingles];
#pragma unroll
    for (int i = 0; i < kSingles; ++i) {
      const intptr_t row = slots[i] >= 0 ? window.row[slots[i]] : Window::kSkipped;
      present[i] = row >= 0;
      if (present[i]) loaded[i] = Reader::Load(reinterpret_cast<const std::byte*>(row), piece);
    }
    ScheduleBarrier();
#pragma unroll
    for (int i = 0; i < kSingles; ++i) {
      const float weight = present[i] ? window.weight[slots[i]] : 0;
      PoolLoaded<Reader, false, 1>(&loaded[i], &weight, &present[i], piece, sums[i]);
    }
  });
}

}  // namespace sidewarp::kernels::wave::lookup

#endif  // SIDEWARP_KERNELS_WAVE_LOOKUP_POOL_H_
