// Writes a bag's result. The output may be in host memory, where each gap in a store costs a
// transaction, so neighbouring lanes always write neighbouring bytes.
#ifndef SIDEWARP_KERNELS_WAVE_LOOKUP_OUTPUT_H_
#define SIDEWARP_KERNELS_WAVE_LOOKUP_OUTPUT_H_

#include "kernels/wave/lookup/pool.h"

namespace sidewarp::kernels::wave::lookup {

// Turns what was pooled from `row_count` rows into a result.
template <int kColumns>
SW_WAVE_FN void Finish(Pooling pooling, float row_count, Pooled& pooled) {
  if (pooling != Pooling::kMean && pooling != Pooling::kMax) return;
  const float divisor = pooling == Pooling::kMean ? row_count : 1;
  const float reciprocal = 1 / divisor;
#pragma unroll
  for (int column = 0; column < kColumns; ++column) {
    // The remainder corrects the quotient, which is far shorter than a division for each column.
    const float quotient = pooled[column] * reciprocal;
    const float remainder = MulAdd(-quotient, divisor, pooled[column]);
    const float corrected = MulAdd(remainder, reciprocal, quotient);
    // An infinity's remainder is NaN.
    pooled[column] = row_count == 0 ? 0 : remainder == remainder ? corrected : quotient;
  }
}

// Where a tile's results go, and how.
struct Outlet {
  enum Route : uint8_t {
    kOwnPiece,  // A lane stores its piece, which is at most 16 bytes, from its registers.
    kQuads,     // The group's pieces are dealt out again, through shared memory.
    kElements,
  };

  std::byte* first;  // The slice of result 0.
  int64_t pitch;
  Route route;
};

template <int kColumns>
SW_WAVE_FN Outlet FindOutlet(const Tile& tile) {
  const bool wide = tile.problem.out_dtype == DType::kFloat32;
  const int shift = wide ? 2 : 1;
  const int64_t start = tile.feature.out_start + tile.first_column;
  const int64_t stride = tile.problem.out_width != 0 ? tile.problem.out_width : tile.feature.dim;
  const auto alignment = static_cast<unsigned>(start | stride | tile.column_count);
  Outlet::Route route = alignment % 4 == 0 ? Outlet::kQuads : Outlet::kElements;
  if (alignment % kColumns == 0 && (kColumns == 4 || !wide)) route = Outlet::kOwnPiece;
  return {tile.problem.out + (start << shift), stride << shift, route};
}

// `narrow` is a 16-bit type.
template <int kColumns>
SW_WAVE_FN void WriteNarrow(DType narrow, Pooled values, std::byte* out, int index) {
  Vector<uint32_t, kColumns / 2> pairs;
  if (narrow == DType::kFloat16) {
#pragma unroll
    for (int i = 0; i < kColumns; i += 2) pairs.at[i / 2] = PackFloat16(values[i], values[i + 1]);
  } else {
#pragma unroll
    for (int i = 0; i < kColumns; i += 2) pairs.at[i / 2] = PackBFloat16(values[i], values[i + 1]);
  }
  StoreStreaming(reinterpret_cast<decltype(pairs)*>(out) + index, pairs);
}

SW_WAVE_FN void WriteQuad(DType dtype, Quad quad, std::byte* out, int index) {
  if (dtype == DType::kFloat32) {
    StoreStreaming(reinterpret_cast<Quad*>(out) + index, quad);
  } else {
    WriteNarrow<4>(dtype, {{quad}}, out, index);
  }
}

// A wave's pieces in shared memory, each group's side by side as a slice.
struct Slices {
  Quad quads[kWaveSize * kPieceQuads];

  SW_WAVE_FN Quad* Of(const FeaturePlan& feature, int group) {
    const int first = group * feature.lanes * kPieceQuads;
    return quads + first;
  }
};

template <int kColumns>
SW_WAVE_FN void StorePiece(const Pooled& pooled, int lane, Quad* slice) {
#pragma unroll
  for (int i = 0; i < kColumns / 4; ++i) slice[lane * (kColumns / 4) + i] = pooled.quads[i];
}

SW_WAVE_FN void WriteSlice(const Tile& tile, Outlet::Route route, const Quad* slice, int lane,
                           std::byte* out) {
  const DType dtype = tile.problem.out_dtype;
  const int lanes = tile.feature.lanes;
  const int columns = tile.column_count;
  if (route != Outlet::kElements) {
#pragma unroll 1
    for (int i = lane; 4 * i < columns; i += lanes) WriteQuad(dtype, slice[i], out, i);
    return;
  }
#pragma unroll 1
  for (int i = lane; i < columns; i += lanes) {
    const float value = slice[i >> 2].at[i & 3];
    if (dtype == DType::kFloat32) {
      reinterpret_cast<float*>(out)[i] = value;
    } else {
      reinterpret_cast<uint16_t*>(out)[i] = static_cast<uint16_t>(
          dtype == DType::kFloat16 ? PackFloat16(value, 0) : PackBFloat16(value, 0));
    }
  }
}

// Each group that is `active` writes its lanes' pieces as the feature's result number `result`.
// The whole wave calls this.
template <int kColumns>
SW_WAVE_FN void WriteResult(const Tile& tile, const Outlet& outlet, Seat seat, bool active,
                            int result, const Pooled& pooled, Slices& slices) {
  const DType dtype = tile.problem.out_dtype;
  std::byte* const out = outlet.first + result * outlet.pitch;
  if (outlet.route == Outlet::kOwnPiece) {
    if (!active || kColumns * seat.lane >= tile.column_count) return;
    if (kColumns == 4) WriteQuad(dtype, pooled.quads[0], out, seat.lane);
    if (kColumns == 8) WriteNarrow<8>(dtype, pooled, out, seat.lane);
    return;
  }
  if (active) StorePiece<kColumns>(pooled, seat.lane, slices.Of(tile.feature, seat.group));
  WaveBarrier();
  if (active) WriteSlice(tile, outlet.route, slices.Of(tile.feature, seat.group), seat.lane, out);
  WaveBarrier();
}

}  // namespace sidewarp::kernels::wave::lookup

#endif  // SIDEWARP_KERNELS_WAVE_LOOKUP_OUTPUT_H_
