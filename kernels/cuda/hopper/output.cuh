// Writes a warp's 16 finished rows. `warp_row` is the first of them within the tile of queries.
#ifndef SIDEWARP_KERNELS_CUDA_HOPPER_OUTPUT_CUH_
#define SIDEWARP_KERNELS_CUDA_HOPPER_OUTPUT_CUH_

#include "kernels/cuda/hopper/block_memory.cuh"
#include "kernels/cuda/hopper/fragment.cuh"

namespace sidewarp::kernels::cuda::hopper {

// Finished rows, each 16 columns as Fragment::Pack leaves them.
template <int kDim>
using PackedRows = uint32_t[kDim / 16][4];

// Rounds to bfloat16 by adding `addend` to the bits and truncating. A NaN could carry into its
// sign.
SW_DEVICE uint32_t TruncatePair(float low, float high, uint32_t addend) {
  const auto bits = [&](float value) {
    return __float_as_uint(value) + (isnan(value) ? 0 : addend);
  };
  return __byte_perm(bits(low), bits(high), 0x7632);
}

template <class Element, int kDim>
SW_DEVICE void Normalize(const Fragment<kDim>& sums, const float (&normalizers)[kThreadRows],
                         int rounding, PackedRows<kDim>& rows) {
  const auto pack_with = [&](auto pack) {
#pragma unroll
    for (int n = 0; n < kDim / 4; ++n) {
      const float normalizer = normalizers[n % 2];
      rows[n / 4][n % 4] =
          pack(sums.values[2 * n] * normalizer, sums.values[2 * n + 1] * normalizer);
    }
  };
  if (std::is_same_v<Element, __half> || rounding == kRoundToEven) {
    pack_with([](float low, float high) { return PackPair<Element>(low, high); });
  } else {
    pack_with([&](float low, float high) { return TruncatePair(low, high, rounding); });
  }
}

// Through the copy engine, which lets the warp go on at once.
template <int kDim>
SW_DEVICE void StoreStaged(const PackedRows<kDim>& rows, const Assignment& assignment, int warp_row,
                           SharedTile<kWarpQueries, kDim>& staging) {
  WaitForStoreReads();
  __syncwarp();
  staging.ForEachMatrices(0,
                          [&](int step, uint32_t address) { StoreMatrices(rows[step], address); });
  FenceForCopyEngine();
  __syncwarp();
  if (ElectLane()) {
    const TensorOrigin origin = assignment.work.query_origin;
    const CUtensorMap& map = assignment.request->out;
#pragma unroll
    for (int panel = 0; panel < staging.kPanels; ++panel) {
      StoreBox(staging.panels[panel], map, panel * kPanelColumns, origin.token + warp_row,
               origin.head, origin.batch);
    }
    CommitStores();
  }
}

template <int kDim>
SW_DEVICE void StoreDirectly(const PackedRows<kDim>& rows, const Assignment& assignment,
                             int warp_row) {
  const Request& request = *assignment.request;
  const Work& work = assignment.work;
  const int value_dim = request.value_dim;
  std::byte* head = request.out_data + work.batch * request.out_batch_stride +
                    work.head * request.out_head_stride + FirstColumn() * kElementBytes;
  const int64_t token_stride = request.out_token_stride;
#pragma unroll
  for (int row = 0; row < kThreadRows; ++row) {
    const int query = warp_row + RowInWarp(row);
    const int columns = query < work.queries ? value_dim : 0;
    auto* pairs = reinterpret_cast<uint32_t*>(head + (work.first_query + query) * token_stride);
    __builtin_assume(__isGlobal(pairs));
#pragma unroll
    for (int column = 0; column < kDim; column += 8) {
      if (column < columns) pairs[column / 2] = rows[column / 16][column % 16 / 4 + row];
    }
  }
}

}  // namespace sidewarp::kernels::cuda::hopper

#endif  // SIDEWARP_KERNELS_CUDA_HOPPER_OUTPUT_CUH_
