// Writes a bag's result. The output may be in host memory, where each gap in a store costs a
// transaction, so neighbouring lanes always write neighbouring bytes.
#ifndef SIDEWARP_KERNELS_WAVE_LOOKUP_OUTPUT_H_
#define SIDEWARP_KERNELS_WAVE_LOOKUP_OUTPUT_H_

#include "kernels/wave/lookup/tile.h"

namespace sidewarp::kernels::wave::lookup {

SW_WAVE_FN uint32_t PackPair(DType dtype, float first, float second) {
  return dtype == DType::kFloat16 ? PackFloat16(first, second) : PackBFloat16(first, second);
}

// The result of a column in which `row_count` rows have been pooled.
SW_WAVE_FN float Finish(Pooling pooling, float row_count, float pooled) {
  if (row_count == 0) return 0;
  return pooling == Pooling::kMean ? pooled / row_count : pooled;
}

// A group's lanes write the result of the tile's `bag`. `slice` is in shared memory, and holds what
// was pooled from `row_count` rows. A sum ignores that count.
SW_WAVE_FN void WriteSlice(const Tile& tile, int bag, const Quad* slice, float row_count,
                           int lane) {
  const int64_t start = tile.out_start + bag * tile.problem.out_width;
  const int columns = tile.column_count;
  const int lanes = tile.feature.lanes;
  const Pooling pooling = tile.feature.pooling;
  const DType dtype = tile.problem.out_dtype;
  std::byte* const out = tile.problem.out;

  if (((start | columns) & 3) == 0) {
#pragma unroll 1
    for (int i = lane; i < columns >> 2; i += lanes) {
      Quad quad = slice[i];
      if (pooling != Pooling::kSum) {
#pragma unroll
        for (float& value : quad.at) value = Finish(pooling, row_count, value);
      }
      if (dtype == DType::kFloat32) {
        reinterpret_cast<Quad*>(out)[(start >> 2) + i] = quad;
      } else {
        reinterpret_cast<Vector<uint32_t, 2>*>(out)[(start >> 2) + i] = {
            {PackPair(dtype, quad.at[0], quad.at[1]), PackPair(dtype, quad.at[2], quad.at[3])}};
      }
    }
    return;
  }
#pragma unroll 1
  for (int i = lane; i < columns; i += lanes) {
    float value = slice[i >> 2].at[i & 3];
    if (pooling != Pooling::kSum) value = Finish(pooling, row_count, value);
    if (dtype == DType::kFloat32) {
      reinterpret_cast<float*>(out)[start + i] = value;
    } else {
      reinterpret_cast<uint16_t*>(out)[start + i] =
          static_cast<uint16_t>(PackPair(dtype, value, 0));
    }
  }
}

}  // namespace sidewarp::kernels::wave::lookup

#endif  // SIDEWARP_KERNELS_WAVE_LOOKUP_OUTPUT_H_
