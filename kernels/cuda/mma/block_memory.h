// A tiling as constants, and the shared memory of a block.
#ifndef SIDEWARP_KERNELS_CUDA_MMA_BLOCK_MEMORY_H_
#define SIDEWARP_KERNELS_CUDA_MMA_BLOCK_MEMORY_H_
#include <cstddef>
#include <cstdint>

#include "kernels/cuda/mma/elements.h"
#include "kernels/cuda/mma/plan.h"
#include "kernels/cuda/mma/tiling.h"
#include "kernels/wave/search.h"

namespace sidewarp::kernels::mma {

using wave::LaneIndex;
using wave::Quad;
using wave::ThreadIndex;

template <size_t kIndex>
struct Config {
  static constexpr DType kStored = kTilings[kIndex].stored;
  static constexpr bool kFloat32 = kStored == DType::kFloat32;
  static constexpr bool kFloat8 = kStored == DType::kFloat8E4M3;
  // What the products are taken in. float16 holds every float8.
  static constexpr DType kOperand = kFloat8 ? DType::kFloat16 : kStored;
  static constexpr int kStoredBytes = SizeOf(kStored);
  static constexpr int kOperandBytes = SizeOf(kOperand);

  static constexpr int kDim = kTilings[kIndex].dim;
  static constexpr bool kTall = kTilings[kIndex].tall;
  static constexpr int kThreads = kTilings[kIndex].threads();
  static constexpr int kStages = kTilings[kIndex].stages();
  static constexpr int kTileRows = kTilings[kIndex].tile_rows();
  static constexpr int kTileKeys = kTilings[kIndex].tile_keys();
  static constexpr int kStepKeys = kTilings[kIndex].step_keys();
  static constexpr int kFragments = kTilings[kIndex].warp_fragments();
  static constexpr int kWarpRows = kFragments * kFragmentRows;
  static constexpr bool kHoldsQueries = kTilings[kIndex].holds_queries();
  // How many warps have the same rows, and each a share of the keys.
  static constexpr int kShares = kTall ? 1 : kTilings[kIndex].warps();
  // Prompts are short of instructions, and keep a stage free so that one barrier a tile will do.
  // Decodes are short of bytes in flight.
  static constexpr int kStagesAhead = kTall ? kStages - 1 : kStages;
  // The results of this many rows fit shared memory at a time.
  static constexpr int kOutputRows = kTall && kDim > 128 ? kTileRows / 2 : kTileRows;

  static SW_WAVE_FN int WarpRow() { return kTall ? ThreadIndex() / 32 * kWarpRows : 0; }
  static SW_WAVE_FN int WarpShare() { return kTall ? 0 : ThreadIndex() / 32; }
};

// The threads that load and use the same keys: a tall block, or one warp of a flat one.
template <class C>
struct Team {
  static constexpr int kThreads = C::kTall ? C::kThreads : wave::kWaveSize;

  static SW_WAVE_FN int Member() { return C::kTall ? ThreadIndex() : LaneIndex(); }
  // Where its keys start in a tile.
  static SW_WAVE_FN int FirstKey() { return C::WarpShare() * C::kStepKeys; }
  static SW_WAVE_FN void Barrier() { C::kTall ? wave::BlockBarrier() : wave::WaveBarrier(); }
  // What all of them think. Told so, the compiler does not prepare for lanes that part.
  static SW_WAVE_FN bool Agree(bool same) { return C::kTall ? same : wave::Ballot(same) != 0; }
  static SW_WAVE_FN bool Any(bool vote) {
    return C::kTall ? AnyInBlock(vote) : wave::Ballot(vote) != 0;
  }
};

// Rows whose pieces are shuffled so that the same piece of 8 rows in a row covers all banks.
template <int kRows, int kBytes>
struct alignas(128) Tile {
  static_assert(kBytes == 64 || kBytes % 128 == 0);
  static constexpr int kRowBytes = kBytes;
  static constexpr int kPieces = kBytes / kPieceBytes;

  static SW_WAVE_FN int Offset(int row, int piece) {
    return row * kBytes + (piece ^ (kBytes == 64 ? row >> 1 & 3 : row & 7)) * kPieceBytes;
  }
  SW_WAVE_FN std::byte* Piece(int row, int piece) { return bytes + Offset(row, piece); }
  SW_WAVE_FN const std::byte* Piece(int row, int piece) const { return bytes + Offset(row, piece); }
  // From the Offset of a piece 0 or 1, a multiple of 8 rows down and an even number of pieces on.
  // Where those are constants, few distinct addresses need registers.
  SW_WAVE_FN const std::byte* Moved(int offset, int rows, int pieces) const {
    return bytes + (offset ^ (pieces % 8 * kPieceBytes)) + (rows * kBytes + pieces / 8 * 128);
  }

  std::byte bytes[kRows * kBytes];
};

// A block's part of its segment.
struct Work {
  int sequence;
  int kv_head;
  int first_row;
  int rows;
  int item;  // Among the segment's items in this launch.
  int split;
  KeyRange keys;  // To attend to.
  int tile_key;  // Where the first tile starts, at a multiple of its length; keys.end if none does.
  KeyRange seen_by_all;  // Of the rows. Empty if there is a mask.
  // The usual tiles start within these keys: they hide nothing, and the next one is whole.
  KeyRange usual;
  // Unless an option needs the scores, products stand in for them, and are scaled with the max.
  bool scales_first;
};

// Whether products can stand in for scores that are `factor` times as large.
constexpr bool KeepsOrder(float factor) { return factor >= 0x1p-100F && factor <= 0x1p100F; }

// The rows that a tile has too many repeat its last one.
struct Row {
  int query;
  float factor;  // From a product to a score.
  float alibi_slope;
  float sink;
};

// A softmax's denominator is `sum` times e to the `max`.
struct alignas(8) Totals {
  float max;
  float sum;
};

// Where a finished row goes. Its sums are multiplied by `factor`, and for float32 divided too.
struct alignas(16) Destination {
  std::byte* row;
  float factor;
  float divisor;
};

inline constexpr int kListedTiles = 32;

template <class C>
struct Shared {
  using QueryTile = Tile<C::kTileRows, C::kDim * C::kOperandBytes>;
  using KeyTile = Tile<C::kTileKeys, C::kDim * C::kStoredBytes>;

  struct Stage {
    KeyTile keys, values;
  };
  // Queries that go to registers need only stay clear of the tiles that are loaded with them.
  struct Start {
    Stage stages[C::kHoldsQueries ? C::kStagesAhead : C::kStages];
    QueryTile queries;
  };
  struct Outputs {
    // The weighted values. The padding spreads a fragment's rows over the banks.
    alignas(16) float sums[C::kShares][C::kOutputRows][C::kDim + 8];
    Totals totals[C::kShares][C::kOutputRows];
    Destination destinations[C::kOutputRows];
    // What the other blocks of a cluster merge.
    Quad partials[C::kTall ? 1 : C::kTileRows * PartialRowFloats(C::kDim) / 4];
  };

  SW_WAVE_FN Stage& StageOf(unsigned tile) { return stages[tile % C::kStages]; }

  SW_WAVE_FN int Head(int row) const {
    return (work.kv_head - rows[row].query) * segment.group.value + work.first_row +
           std::min(row, work.rows - 1);
  }

  Segment segment;
  Work work;
  Row rows[C::kTileRows];
  KeyAndValue tiles[C::kShares][kListedTiles];  // Where each team's next tiles start.
  union {
    Start start;
    Stage stages[C::kStages];
    Outputs out;
  };
};

}  // namespace sidewarp::kernels::mma

#endif  // SIDEWARP_KERNELS_CUDA_MMA_BLOCK_MEMORY_H_
