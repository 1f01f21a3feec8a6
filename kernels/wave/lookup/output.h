// Writes a bag's result. The output may be in host memory, where each gap in a store costs a
// transaction, so neighbouring lanes always write neighbouring bytes.
#ifndef SIDEWARP_KERNELS_WAVE_LOOKUP_OUTPUT_H_
#define SIDEWARP_KERNELS_WAVE_LOOKUP_OUTPUT_H_

#include "kernels/wave/lookup/pool.h"

namespace sidewarp::kernels::wave::lookup {

SW_WAVE_FN uint32_t PackPair(DType dtype, float first, float second) {
  return dtype == DType::kFloat16 ? PackFloat16(first, second) : PackBFloat16(first, second);
}

// Turns what was pooled from `row_count` rows into their mean or maximum.
SW_WAVE_FN void Finish(Pooling pooling, float row_count, Pooled& pooled) {
#pragma unroll
  for (int column = 0; column < kMaxPieceColumns; ++column) {
    if (pooling == Pooling::kMean) pooled[column] /= row_count;
    if (row_count == 0) pooled[column] = 0;
  }
}

SW_WAVE_FN void WriteQuad(DType dtype, Quad quad, std::byte* out, int index) {
  if (dtype == DType::kFloat32) {
    StoreStreaming(reinterpret_cast<Quad*>(out) + index, quad);
  } else {
    StoreStreaming(
        reinterpret_cast<Vector<uint32_t, 2>*>(out) + index,
        {{PackPair(dtype, quad.at[0], quad.at[1]), PackPair(dtype, quad.at[2], quad.at[3])}});
  }
}

// Puts a lane's piece into its group's slice of shared memory.
SW_WAVE_FN void StorePiece(const FeaturePlan& feature, const Pooled& pooled, int lane,
                           Quad* slice) {
  const int quads = PieceColumns(feature.reader) / 4;
#pragma unroll
  for (int i = 0; i < kPieceQuads; ++i) {
    if (i == 0 || i < quads) slice[lane * quads + i] = pooled.quads[i];
  }
}

SW_WAVE_FN void WriteSlice(const Tile& tile, const Quad* slice, int lane, std::byte* out) {
  const DType dtype = tile.problem.out_dtype;
  if (tile.outlet.route == Outlet::kQuads) {
#pragma unroll
    for (int i = 0; i < kPieceQuads; ++i) {
      const int index = i * tile.feature.lanes + lane;
      if (4 * index < tile.column_count) WriteQuad(dtype, slice[index], out, index);
    }
    return;
  }
#pragma unroll 1
  for (int i = lane; i < tile.column_count; i += tile.feature.lanes) {
    const float value = slice[i >> 2].at[i & 3];
    if (dtype == DType::kFloat32) {
      reinterpret_cast<float*>(out)[i] = value;
    } else {
      reinterpret_cast<uint16_t*>(out)[i] = static_cast<uint16_t>(PackPair(dtype, value, 0));
    }
  }
}

// Each group that is `active` writes its lanes' pieces as the tile's result number `result`, and
// may use its `slice` for that. The whole wave calls this.
SW_WAVE_FN void WriteResult(const Tile& tile, bool active, int result, const Pooled& pooled,
                            int lane, Quad* slice) {
  const Outlet outlet = tile.outlet;
  const DType dtype = tile.problem.out_dtype;
  std::byte* const out = outlet.first + result * outlet.pitch;
  if (outlet.route == Outlet::kNarrowOctet) {
    if (!active || 8 * lane >= tile.column_count) return;
    const auto& [low, high] = pooled.quads;
    StoreStreaming(
        reinterpret_cast<Vector<uint32_t, 4>*>(out) + lane,
        {{PackPair(dtype, low.at[0], low.at[1]), PackPair(dtype, low.at[2], low.at[3]),
          PackPair(dtype, high.at[0], high.at[1]), PackPair(dtype, high.at[2], high.at[3])}});
  } else if (outlet.route == Outlet::kOwnQuad) {
    if (active && 4 * lane < tile.column_count) WriteQuad(dtype, pooled.quads[0], out, lane);
  } else {
    if (active) StorePiece(tile.feature, pooled, lane, slice);
    WaveBarrier();
    if (active) WriteSlice(tile, slice, lane, out);
    WaveBarrier();
  }
}

}  // namespace sidewarp::kernels::wave::lookup

#endif  // SIDEWARP_KERNELS_WAVE_LOOKUP_OUTPUT_H_
