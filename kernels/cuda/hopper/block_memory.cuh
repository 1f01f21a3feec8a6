// What the warps of one block share: tiles, and the barriers that hand them over.
#ifndef SIDEWARP_KERNELS_CUDA_HOPPER_BLOCK_MEMORY_CUH_
#define SIDEWARP_KERNELS_CUDA_HOPPER_BLOCK_MEMORY_CUH_

#include <array>

#include "kernels/cuda/hopper/ptx.cuh"
#include "kernels/cuda/hopper/tiling.h"
#include "kernels/cuda/hopper/wgmma.cuh"
#include "kernels/cuda/hopper/work.h"

namespace sidewarp::kernels::cuda::hopper {

// Rows of kBytes, cut into panels of kSwizzleBytes. Within a panel, the 16-byte pieces of row r are
// permuted by xor with r % 8, as the copy engine writes them and the tensor cores read them.
template <int kRows, int kBytes>
struct alignas(1024) SharedTile {
  static_assert(kRows % 8 == 0);
  static constexpr int kPanels = (kBytes + kSwizzleBytes - 1) / kSwizzleBytes;
  static constexpr int kPanelBytes = kRows * kSwizzleBytes;

  // Loads one of the map's boxes into each panel, from `row` on, a multiple of 8.
  SW_DEVICE void Load(const CUtensorMap& map, TensorOrigin origin, Barrier& loaded, int row = 0) {
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel) {
      LoadBox(Row(panel, row), map, panel * kSwizzleBytes, origin, loaded);
    }
  }

  // Stores one of the map's boxes from each panel that the first kRowBytes of a row reach.
  template <int kRowBytes>
  SW_DEVICE void Store(const CUtensorMap& map, TensorOrigin origin, int row) {
#pragma unroll
    for (int panel = 0; panel < kRowBytes / kSwizzleBytes; ++panel) {
      StoreBox(Row(panel, row), map, panel * kSwizzleBytes, origin);
    }
  }

  SW_DEVICE std::byte* Row(int panel, int row) { return panels[panel][row]; }

  // The operand that starts at `row`, a multiple of 8, and `byte`, a multiple of kProductBytes.
  SW_DEVICE MatrixDescriptor Operand(int row, int byte) const {
    return MatrixDescriptor(SharedAddress(panels), kPanelBytes) +
           (byte / kSwizzleBytes * kPanelBytes + row * kSwizzleBytes + byte % kSwizzleBytes);
  }

  // Where one of a row's first eight pieces is, in bytes from the tile's start.
  static constexpr uint32_t PieceOffset(uint32_t row, uint32_t piece) {
    return row * kSwizzleBytes + (piece ^ row % 8) * 16;
  }

  // This lane's address for the four matrices of the 16 rows from `row` on, at their start.
  SW_DEVICE uint32_t LaneAddress(int row) const {
    return SharedAddress(panels) + row * kSwizzleBytes + PieceOffset(Lane() % 16, Lane() / 16);
  }

  // The same at `byte`, a multiple of 32.
  static constexpr uint32_t MoveToByte(uint32_t lane_address, int byte) {
    return (lane_address ^ (byte % kSwizzleBytes)) + byte / kSwizzleBytes * kPanelBytes;
  }

  std::byte panels[kPanels][kRows][kSwizzleBytes];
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
  float value_scale;
  int32_t rounding;
};

// The scheduler writes assignment i after it has found room for the queries of i - 1. By then every
// warp is done with i - 4, so four slots need no barrier for release.
inline constexpr int kAssignmentSlots = 4;

inline constexpr int kTransposingWarps = 2;

// A warp's weighted sums of values in float32, over the runs of keys that it has finished.
template <int kDim>
union Carry {
  float4 sums[kDim / 8][kWarpThreads];
  SharedTile<kWarpQueries, kDim * kOutputBytes> output;  // After the last run.
};

// What goes with the sums of a quad's two rows.
struct CarriedRows {
  float references[2];
  float weight_sums[2];
  float totals[2];  // Of the true weights.
};

template <Tiling kTiling>
struct BlockMemory {
  static constexpr int kKeyBytes = kTiling.head_dim * kTiling.element_bytes;
  static constexpr int kValueBytes = kTiling.value_dim * kTiling.element_bytes;
  static constexpr int kConsumerWarps = kTiling.consumers * kGroupWarps;
  static constexpr int kCarryingWarps = kTiling.float8() ? kConsumerWarps : 0;

  SW_DEVICE void InitBarriers() {
    for (int group = 0; group < kTiling.consumers; ++group) {
      for (int stage = 0; stage < kTiling.query_stages; ++stage) {
        query_barriers[group][stage].Init(kTiling.stages_output() ? 1 : kGroupWarps);
        output_written[group][stage].Init(kGroupWarps);
      }
    }
    for (TileBarriers& barriers : step_barriers) barriers.Init(kConsumerWarps);
    if constexpr (kTiling.float8()) {
      for (Barrier& barrier : transposed) barrier.Init(kTransposingWarps);
      for (uint32_t& four : ones) four = 0x38383838;
    }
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

  SharedTile<kGroupQueries, kKeyBytes> queries[kTiling.consumers][kTiling.query_stages];
  // A stage holds what one step reads: a tile of keys, and the values of the tile before.
  SharedTile<kTiling.tile_keys, kKeyBytes> keys[kTiling.stages];
  SharedTile<kTiling.tile_keys, kValueBytes> values[kTiling.stages];
  std::array<Carry<kTiling.value_dim>, kCarryingWarps> carries;
  std::array<uint32_t, kTiling.float8() ? 32 : 0> ones;  // Eight rows of 16, in e4m3.
  std::array<CarriedRows, kCarryingWarps * kWarpThreads / 4> carried_rows;
  Assignment assignments[kAssignmentSlots];
  TileBarriers query_barriers[kTiling.consumers][kTiling.query_stages];
  Barrier output_written[kTiling.consumers][kTiling.query_stages];  // Over the queries.
  TileBarriers step_barriers[kTiling.stages];
  Barrier transposed[kTiling.stages];  // For float8, between loading and use.
  Barrier assigned[kAssignmentSlots];
  Barrier work_wanted;  // One phase for each assignment, as it nears its end.
};

}  // namespace sidewarp::kernels::cuda::hopper

#endif  // SIDEWARP_KERNELS_CUDA_HOPPER_BLOCK_MEMORY_CUH_
