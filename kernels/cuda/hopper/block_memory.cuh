// What the warps of one block share: tiles, and the barriers that hand them over.
#ifndef SIDEWARP_KERNELS_CUDA_HOPPER_BLOCK_MEMORY_CUH_
#define SIDEWARP_KERNELS_CUDA_HOPPER_BLOCK_MEMORY_CUH_

#include "kernels/cuda/hopper/ptx.cuh"
#include "kernels/cuda/hopper/tiling.h"
#include "kernels/cuda/hopper/wgmma.cuh"
#include "kernels/cuda/hopper/work.h"

namespace sidewarp::kernels::cuda::hopper {

// 16-bit elements in panels of 64 columns. Within a panel, the 16-byte pieces of row r are permuted
// by xor with r % 8, as the copy engine writes them and the tensor cores read them.
template <int kRows, int kColumns>
struct alignas(1024) SharedTile {
  static_assert(kRows % 8 == 0 && kColumns % kPanelColumns == 0);
  static constexpr int kPanels = kColumns / kPanelColumns;
  static constexpr int kRowBytes = kPanelColumns * kElementBytes;
  static constexpr int kPanelBytes = kRows * kRowBytes;

  SW_DEVICE void Load(const CUtensorMap& map, TensorOrigin origin, Barrier& loaded) {
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel) {
      LoadBox(panels[panel], map, panel * kPanelColumns, origin, loaded);
    }
  }

  // The operand that starts at `row`, a multiple of 8, and `column`, a multiple of 16.
  SW_DEVICE MatrixDescriptor Operand(int row, int column) const {
    return MatrixDescriptor(SharedAddress(panels), kPanelBytes) +
           (column / kPanelColumns * kPanelBytes + row * kRowBytes +
            column % kPanelColumns * kElementBytes);
  }

  // This lane's address for a StoreMatrices of the 16 rows from `row` on, at column 0.
  SW_DEVICE uint32_t LaneAddress(int row) const {
    return SharedAddress(panels) + (row + Lane() % 16) * kRowBytes +
           (Lane() / 16 ^ Lane() % 8) * 16;
  }

  // The same at `column`, a multiple of 16.
  static constexpr uint32_t MoveToColumn(uint32_t lane_address, int column) {
    return (lane_address ^ (column % kPanelColumns * kElementBytes)) +
           column / kPanelColumns * kPanelBytes;
  }

  std::byte panels[kPanels][kPanelBytes];
};

// Counts through a ring of buffers.
template <int kStages>
struct RingCursor {
  SW_DEVICE void Advance() {
    if (++stage == kStages) {
      stage = 0;
      lap ^= 1;
    }
  }

  uint32_t stage = 0;
  uint32_t lap = 0;
};

// The two hand-overs of a buffer that one thread loads and several warps read.
struct TileBarriers {
  SW_DEVICE void Init(int reading_warps) {
    loaded.Init(1);
    released.Init(reading_warps);
  }

  // Waits for the buffer to be free for its use number `lap`, in which `bytes` will be loaded.
  SW_DEVICE void Claim(uint32_t lap, int bytes) {
    released.Wait(lap - 1);
    loaded.ArriveExpecting(bytes);
  }

  SW_DEVICE void Release() {
    if (ElectLane()) released.Arrive();
  }

  Barrier loaded;
  Barrier released;
};

// Work, with what the consumers would otherwise wait on global memory for.
struct Assignment {
  const Request* request;  // Null once there is no more work.
  Work work;
  int32_t group_tiles[4];  // For each consumer; see GroupTiles.
  Scoring scoring;
  float* lse;  // Of the first query, or null.
  float sink;  // -inf for none.
  float alibi_slope;
  int32_t rounding;
};

// The scheduler writes assignment i after it has found room for the queries of i - 1. By then every
// warp is done with i - 4, so four slots need no barrier for release.
inline constexpr int kAssignmentSlots = 4;

template <Tiling kTiling>
struct BlockMemory {
  static constexpr int kConsumerWarps = kTiling.consumers * kGroupWarps;

  SW_DEVICE void InitBarriers() {
    for (int group = 0; group < kTiling.consumers; ++group) {
      for (int stage = 0; stage < kTiling.query_stages; ++stage) {
        query_barriers[group][stage].Init(kTiling.stages_output() ? 1 : kGroupWarps);
        output_written[group][stage].Init(kGroupWarps);
      }
    }
    for (TileBarriers& barriers : step_barriers) barriers.Init(kConsumerWarps);
    for (Barrier& barrier : assigned) barrier.Init(1);
    work_wanted.Init(1);
    FenceForCopyEngine();
  }

  // The block's assignment number `index`.
  SW_DEVICE Assignment& assignment(uint32_t index) { return assignments[index % kAssignmentSlots]; }
  SW_DEVICE void Publish(uint32_t index) { assigned[index % kAssignmentSlots].Arrive(); }
  SW_DEVICE const Assignment& AwaitAssignment(uint32_t index) {
    assigned[index % kAssignmentSlots].Wait(index / kAssignmentSlots);
    return assignment(index);
  }

  SharedTile<kGroupQueries, kTiling.head_dim> queries[kTiling.consumers][kTiling.query_stages];
  // A stage holds what one step reads: a tile of keys, and the values of the tile before.
  SharedTile<kTiling.tile_keys, kTiling.head_dim> keys[kTiling.stages];
  SharedTile<kTiling.tile_keys, kTiling.value_dim> values[kTiling.stages];
  Assignment assignments[kAssignmentSlots];
  TileBarriers query_barriers[kTiling.consumers][kTiling.query_stages];
  Barrier output_written[kTiling.consumers][kTiling.query_stages];  // Over the queries.
  TileBarriers step_barriers[kTiling.stages];
  Barrier assigned[kAssignmentSlots];
  Barrier work_wanted;  // One phase for each assignment, as it nears its end.
};

}  // namespace sidewarp::kernels::cuda::hopper

#endif  // SIDEWARP_KERNELS_CUDA_HOPPER_BLOCK_MEMORY_CUH_
