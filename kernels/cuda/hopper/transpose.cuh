// The tensor cores cannot transpose float8, so two warps do it to each tile of values, in place.
#ifndef SIDEWARP_KERNELS_CUDA_HOPPER_TRANSPOSE_CUH_
#define SIDEWARP_KERNELS_CUDA_HOPPER_TRANSPOSE_CUH_

#include <algorithm>

#include "kernels/cuda/hopper/block_memory.cuh"

namespace sidewarp::kernels::cuda::hopper {

// A slab is 16 keys of one panel. Transposed, it has 16 bytes for each column, in which the keys
// stand as a quad holds their weights: 0, 1, 8, 9, 2, 3, 10, 11 and so on.
inline constexpr int kSlabKeys = 16;
inline constexpr int kSlabBytes = kSlabKeys * kSwizzleBytes;

// The transposed values of the 32 keys from `key` on.
template <class Tile>
SW_DEVICE MatrixDescriptor TransposedOperand(const Tile& values, int panel, int key) {
  return MatrixDescriptor::Unswizzled(SharedAddress(values.panels), kSlabBytes) +
         (panel * Tile::kPanelBytes + key * kSwizzleBytes);
}

// One warp's share of a tile with kColumns columns.
template <int kColumns, class Tile>
SW_DEVICE void Transpose(Tile& tile, int warp) {
  constexpr int kTileBytes = sizeof(tile);
  constexpr int kTurns = std::min(kColumns, int{kSwizzleBytes}) / 32;
  // LoadTransposed gives each quad a pair of columns, which go to two matrices. Half of the quads
  // take theirs in the other order, so that no two rows of a matrix fall into the same banks.
  const uint32_t first_bytes = Lane() < 16 ? 0x6420 : 0x7531;
  const uint32_t second_bytes = first_bytes ^ 0x1111;
  const int column = Lane() / 16 * 16 + Lane() % 8 * 2 + ((Lane() / 8 ^ Lane() / 4) & 1);
  const uint32_t from = tile.LaneAddress(0);
  const uint32_t to = SharedAddress(tile.panels) + column * kSlabKeys;
#pragma unroll 1
  for (int slab = warp * kSlabBytes; slab < kTileBytes; slab += kTransposingWarps * kSlabBytes) {
    uint32_t loaded[kTurns][4];
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      LoadTransposed(loaded[turn], Tile::MoveToByte(from + slab, turn * 32));
    }
    __syncwarp();
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      const auto& [a, b, c, d] = loaded[turn];
      StoreMatrices({__byte_perm(a, b, first_bytes), __byte_perm(a, b, second_bytes),
                     __byte_perm(c, d, first_bytes), __byte_perm(c, d, second_bytes)},
                    to + slab + turn * 32 * kSlabKeys);
    }
  }
}

// Run by kTransposingWarps whole warps: stands between the loader and the consumers in every step.
template <Tiling kTiling>
SW_DEVICE void TransposeValues(BlockMemory<kTiling>& memory, int warp) {
  RingCursor<kTiling.stages> ring;
  bool last = false;
  for (uint32_t index = 0; !last; ++index) {
    const Assignment& assignment = memory.AwaitAssignment(index);
    last = Uniform(assignment.request == nullptr);
#pragma unroll 1
    for (int left = Uniform(last ? 1 : assignment.work.key_tiles); left > 0; --left) {
      memory.step_barriers[ring.stage].loaded.Wait(ring.lap);
      Transpose<kTiling.value_dim>(memory.values[ring.stage], warp);
      FenceForCopyEngine();
      __syncwarp();
      if (ElectLane()) memory.transposed[ring.stage].Arrive();
      ring.Advance();
    }
  }
}

}  // namespace sidewarp::kernels::cuda::hopper

#endif  // SIDEWARP_KERNELS_CUDA_HOPPER_TRANSPOSE_CUH_
