// float8 values are multiplied as float16. In float8 the weights would keep only four bits, the
// values would have to be transposed, and the tensor cores would drop the low bits of a long sum.
#ifndef SIDEWARP_KERNELS_CUDA_HOPPER_WIDEN_CUH_
#define SIDEWARP_KERNELS_CUDA_HOPPER_WIDEN_CUH_

#include "kernels/cuda/hopper/block_memory.cuh"

namespace sidewarp::kernels::cuda::hopper {

// One warp's share of a tile. In each turn it fills eight rows of every panel.
template <int kKeys, class Narrow, class Wide>
SW_DEVICE void Widen(const Narrow& narrow, Wide& wide, int warp) {
  constexpr int kPanels = Wide::kPanels;
  const int row = Lane() % 8, piece = Lane() / 8;
#pragma unroll 1
  for (int key = 8 * warp; key < kKeys; key += 8 * kWideningWarps) {
    uint4 bytes[kPanels];
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel) {
      bytes[panel] = *reinterpret_cast<const uint4*>(
          narrow.Row(panel / 2, key) + Narrow::PieceOffset(row, panel % 2 * 4 + piece));
    }
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel) {
      const auto store = [&](int half, uint2 low, uint2 high) {
        *reinterpret_cast<uint4*>(wide.Row(panel, key) +
                                  Wide::PieceOffset(row, 2 * piece + half)) = {low.x, low.y, high.x,
                                                                               high.y};
      };
      store(0, WidenQuad(bytes[panel].x), WidenQuad(bytes[panel].y));
      store(1, WidenQuad(bytes[panel].z), WidenQuad(bytes[panel].w));
    }
  }
}

// Run by kWideningWarps whole warps: stands between the loader and the consumers in every step.
template <Tiling kTiling>
SW_DEVICE void WidenValues(BlockMemory<kTiling>& memory, int warp) {
  RingCursor<kTiling.stages> ring;
  bool last = false;
  for (uint32_t index = 0; !last; ++index) {
    const Assignment& assignment = memory.AwaitAssignment(index);
    last = Uniform(assignment.request == nullptr);
#pragma unroll 1
    for (int left = Uniform(last ? 1 : assignment.work.key_tiles); left > 0; --left) {
      memory.step_barriers[ring.stage].loaded.Wait(ring.lap);
      Widen<kTiling.tile_keys>(memory.values[ring.stage], memory.wide_values[ring.stage], warp);
      FenceForCopyEngine();
      __syncwarp();
      if (ElectLane()) memory.widened[ring.stage].Arrive();
      ring.Advance();
    }
  }
}

}  // namespace sidewarp::kernels::cuda::hopper

#endif  // SIDEWARP_KERNELS_CUDA_HOPPER_WIDEN_CUH_
