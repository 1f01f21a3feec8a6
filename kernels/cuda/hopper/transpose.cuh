// The tensor cores take float8 operands only with their rows along the summed dimension, so a tile
// of values has to be transposed.
#ifndef SIDEWARP_KERNELS_CUDA_HOPPER_TRANSPOSE_CUH_
#define SIDEWARP_KERNELS_CUDA_HOPPER_TRANSPOSE_CUH_

#include "kernels/cuda/hopper/block_memory.cuh"
#include "kernels/cuda/hopper/fragment.cuh"

namespace sidewarp::kernels::cuda::hopper {

// A tile is cut into squares of this many keys and dims.
inline constexpr int kSquareSide = 32;

// Where a square is, and where it goes, each as an offset to be xor'ed into a lane's own.
struct SquareMove {
  constexpr SquareMove(uint32_t keys, uint32_t dims)
      : from((keys * kSwizzleBytes + dims) * kSquareSide),
        to((dims * kSwizzleBytes + keys) * kSquareSide) {}

  uint32_t from;
  uint32_t to;
};

// Squares move two at a time, each to the other's place, to its own, or to one that is free.
__constant__ constexpr SquareMove kSquareMoves[][2] = {{{0, 0}, {1, 1}}, {{0, 1}, {1, 0}},
                                                       {{0, 2}, {2, 0}}, {{1, 2}, {2, 1}},
                                                       {{2, 2}, {0, 3}}, {{1, 3}, {2, 3}}};

// One warp's share of turning a row for each key into a row for each dim, in place. Each 16 keys
// come out as 0 1 8 9, 2 3 10 11, 4 5 12 13, 6 7 14 15, which is the order of Float8Softmax's
// weights.
template <class Tile>
SW_DEVICE void Transpose(Tile& tile, int warp) {
  // A load transposes pairs of dims, so a lane gets two dims and sorts their bytes into two words.
  // The later half of the lanes puts its odd dim first, which spreads a store over all banks.
  constexpr uint32_t kEvenBytes = 0x6420, kOddBytes = 0x7531;
  const uint32_t selectors[] = {Lane() < 16 ? kEvenBytes : kOddBytes,
                                Lane() < 16 ? kOddBytes : kEvenBytes};
  const uint32_t from = Tile::PieceOffset(Lane(), 0);
  const uint32_t to =
      Tile::PieceOffset(Lane() % 8 * 2 + (Lane() / 4 + Lane() / 8) % 2, Lane() / 16);
  const uint32_t start = SharedAddress(&tile);

#pragma unroll 1
  for (int pair = warp; pair < std::ssize(kSquareMoves); pair += kTransposingWarps) {
    Packed halves[4];  // Of 16 dims.
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      LoadMatricesTransposed(halves[i],
                             start + (from ^ kSquareMoves[pair][i / 2].from ^ i % 2 * 16));
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      Packed sorted;
#pragma unroll
      for (int n = 0; n < 4; ++n) {
        sorted[n] = __byte_perm(halves[i][n & 2], halves[i][n | 1], selectors[n % 2]);
      }
      StoreMatrices(sorted,
                    start + (to ^ kSquareMoves[pair][i / 2].to) + i % 2 * 16 * kSwizzleBytes);
    }
  }
}

// Run by kTransposingWarps whole warps: stands between the loader and the consumers in every step.
template <Tiling kTiling>
SW_DEVICE void TransposeValues(BlockMemory<kTiling>& memory, int warp) {
  static_assert(kTiling.tile_keys == 3 * kSquareSide && sizeof(memory.values[0]) == 16 << 10,
                "see kSquareMoves");
  RingCursor<kTiling.stages> ring;
  bool last = false;
  for (uint32_t index = 0; !last; ++index) {
    const Assignment& assignment = memory.AwaitAssignment(index);
    last = Uniform(assignment.request == nullptr);
#pragma unroll 1
    for (int left = Uniform(last ? 1 : assignment.work.key_tiles); left > 0; --left) {
      memory.step_barriers[ring.stage].loaded.Wait(ring.lap);
      Transpose(memory.values[ring.stage], warp);
      FenceForCopyEngine();
      __syncwarp();
      if (ElectLane()) memory.transposed[ring.stage].Arrive();
      ring.Advance();
    }
  }
}

}  // namespace sidewarp::kernels::cuda::hopper

#endif  // SIDEWARP_KERNELS_CUDA_HOPPER_TRANSPOSE_CUH_
