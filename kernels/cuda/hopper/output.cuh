// Writes a warp's 16 finished rows. `warp_row` is the first of them within the tile of queries.
#ifndef SIDEWARP_KERNELS_CUDA_HOPPER_OUTPUT_CUH_
#define SIDEWARP_KERNELS_CUDA_HOPPER_OUTPUT_CUH_

#include "kernels/cuda/hopper/block_memory.cuh"
#include "kernels/cuda/hopper/fragment.cuh"
#include "kernels/cuda/hopper/softmax.cuh"

namespace sidewarp::kernels::cuda::hopper {

// How a thread's weighted sums of values become output.
struct Ending {
  float normalizers[kThreadRows];
  int rounding;  // The same in all lanes.
};

// Rounds to bfloat16 by adding `addend` to the bits and truncating. A NaN must not carry.
SW_DEVICE uint32_t TruncatePair(float low, float high, uint32_t addend) {
  const auto bits = [&](float value) {
    return __float_as_uint(value) + (isnan(value) ? 0 : addend);
  };
  return __byte_perm(bits(low), bits(high), 0x7632);
}

// Normalises and rounds `sums`, and calls write(column, packed) for each 16 columns.
template <class Element, int kDim, class Write>
SW_DEVICE void WriteRows(const Fragment<kDim>& sums, const Ending& ending, Write write) {
  const auto write_all = [&](auto round) {
#pragma unroll
    for (int step = 0; step < kDim / 16; ++step) {
      Packed packed;
      sums.Pack(step, packed, [&](float low, float high, int row) {
        return round(low * ending.normalizers[row], high * ending.normalizers[row]);
      });
      write(step * 16, packed);
    }
  };
  if (std::is_same_v<Element, __half> || ending.rounding == kRoundToEven) {
    write_all([](float low, float high) { return PackPair<Element>(low, high); });
  } else {
    write_all([&](float low, float high) { return TruncatePair(low, high, ending.rounding); });
  }
}

template <class Element, int kDim, class Tile>
SW_DEVICE void WriteToTile(const Fragment<kDim>& sums, const Ending& ending, Tile& tile, int row) {
  static_assert(kDim * kOutputBytes <= Tile::kPanels * kSwizzleBytes);
  const uint32_t address = Opaque(tile.LaneAddress(row));
  WriteRows<Element>(sums, ending, [&](int column, const Packed& packed) {
    StoreMatrices(packed, Tile::MoveToByte(address, column * kOutputBytes));
  });
}

template <class Element, int kDim>
SW_DEVICE void WriteToTensor(const Fragment<kDim>& sums, const Ending& ending,
                             const Assignment& assignment, int warp_row) {
  const Request& request = *assignment.request;
  const Work& work = assignment.work;
  std::byte* rows[kThreadRows];
  int columns[kThreadRows];
#pragma unroll
  for (int row = 0; row < kThreadRows; ++row) {
    const int query = warp_row + RowInWarp(row);
    const int column_bytes = FirstColumn() * kOutputBytes;
    rows[row] = request.out_data + work.batch * request.out_batch_stride +
                work.head * request.out_head_stride +
                (work.first_query + query) * request.out_token_stride + column_bytes;
    columns[row] = query < work.queries ? request.value_dim : 0;
  }
  WriteRows<Element>(sums, ending, [&](int first_column, const Packed& packed) {
#pragma unroll
    for (int n = 0; n < 4; ++n) {
      const int column = first_column + n / 2 * 8;
      const int column_bytes = column * kOutputBytes;
      auto* pair = reinterpret_cast<uint32_t*>(rows[n % 2] + column_bytes);
      __builtin_assume(__isGlobal(pair));
      if (column < columns[n % 2]) *pair = packed[n];
    }
  });
}

SW_DEVICE void StoreLse(const Totals& totals, const Assignment& assignment, int warp_row) {
  // A quad's first two lanes take a row each.
  const int row = Lane() % 4;
  const int query = warp_row + RowInWarp(row);
  if (row < kThreadRows && query < assignment.work.queries) {
    assignment.lse[query] = row == 0 ? totals.Lse(0) : totals.Lse(1);
  }
}

}  // namespace sidewarp::kernels::cuda::hopper

#endif  // SIDEWARP_KERNELS_CUDA_HOPPER_OUTPUT_CUH_
