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

  // The operand that starts at `row`, a multiple of 8, and `column`, a multiple of 16.
  SW_DEVICE MatrixDescriptor Operand(int row, int column) const {
    return MatrixDescriptor(SharedAddress(panels), kPanelBytes) +
           (column / kPanelColumns * kPanelBytes + row * kRowBytes +
            column % kPanelColumns * kElementBytes);
  }

  // Calls visit(step, address) for each 16 columns of the 16 rows from `row`, with this lane's
  // address for LoadMatrices or StoreMatrices.
  template <class Visit>
  SW_DEVICE void ForEachMatrices(int row, Visit visit) const {
    const uint32_t first = Opaque(SharedAddress(panels) + (row + Lane() % 16) * kRowBytes +
                                  (Lane() / 16 ^ Lane() % 8) * 16);
#pragma unroll
    for (int column = 0; column < kColumns; column += 16) {
      visit(column / 16, (first ^ (column % kPanelColumns * kElementBytes)) +
                             column / kPanelColumns * kPanelBytes);
    }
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

// The two hand-overs of a tile that one thread loads and several warps read.
struct TileBarriers {
  SW_DEVICE void Init(int reading_warps) {
    loaded.Init(1);
    released.Init(reading_warps);
  }

  template <class Tile>
  SW_DEVICE void Load(Tile& tile, uint32_t lap, const CUtensorMap& map, TensorOrigin origin) {
    released.Wait(lap - 1);
    loaded.ArriveExpecting(sizeof(Tile));
#pragma unroll
    for (int panel = 0; panel < Tile::kPanels; ++panel) {
      LoadBox(tile.panels[panel], map, panel * kPanelColumns, origin.token, origin.head,
              origin.batch, loaded);
    }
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
  Scoring scoring;
  float* lse;  // Of the first query, or null.
  float sink;  // -inf for none.
  float alibi_slope;
  int32_t rounding;
};

// The scheduler writes assignment i only after every consumer has released the queries of i - 2,
// and so has stored the output of i - 4. Four slots therefore need no barrier for their release.
inline constexpr int kAssignmentSlots = 4;

template <Tiling kTiling>
struct BlockMemory {
  static constexpr int kConsumerWarps = kTiling.consumers * kGroupWarps;
  using QueryTile = SharedTile<kGroupQueries, kTiling.head_dim>;
  using KeyTile = SharedTile<kTiling.tile_keys, kTiling.head_dim>;
  using ValueTile = SharedTile<kTiling.tile_keys, kTiling.value_dim>;
  using OutputTile = SharedTile<kWarpQueries, kTiling.value_dim>;

  SW_DEVICE void InitBarriers() {
    for (TileBarriers& barriers : query_barriers) barriers.Init(kGroupWarps);
    for (TileBarriers& barriers : key_barriers) barriers.Init(kConsumerWarps);
    for (TileBarriers& barriers : value_barriers) barriers.Init(kConsumerWarps);
    for (Barrier& barrier : assigned) barrier.Init(1);
    work_wanted.Init(1);
    FenceForCopyEngine();
  }

  // The block's assignment number `index`.
  SW_DEVICE const Assignment& AwaitAssignment(uint32_t index) {
    assigned[index % kAssignmentSlots].Wait(index / kAssignmentSlots);
    return assignments[index % kAssignmentSlots];
  }

  QueryTile queries[kTiling.consumers];
  KeyTile keys[kTiling.key_stages];
  ValueTile values[kTiling.value_stages];
  std::conditional_t<kTiling.stages_output, OutputTile, std::byte> outputs[kConsumerWarps];
  Assignment assignments[kAssignmentSlots];
  TileBarriers query_barriers[kTiling.consumers];
  TileBarriers key_barriers[kTiling.key_stages];
  TileBarriers value_barriers[kTiling.value_stages];
  Barrier assigned[kAssignmentSlots];
  Barrier work_wanted;  // One phase for each assignment, as it nears its end.
};

}  // namespace sidewarp::kernels::cuda::hopper

#endif  // SIDEWARP_KERNELS_CUDA_HOPPER_BLOCK_MEMORY_CUH_
