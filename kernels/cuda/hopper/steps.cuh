// What the consumers of all types share: a warpgroup's way through assignments and their steps.
#ifndef SIDEWARP_KERNELS_CUDA_HOPPER_STEPS_CUH_
#define SIDEWARP_KERNELS_CUDA_HOPPER_STEPS_CUH_

#include <climits>

#include "kernels/cuda/hopper/block_memory.cuh"
#include "kernels/cuda/hopper/scores.cuh"

namespace sidewarp::kernels::cuda::hopper {

// What the weights that still await their values belong to. A first tile starts the sums afresh.
enum class Pending { kNothing, kFirstTile, kLaterTile };

// The tiles of an assignment that one warpgroup works on. Each is named by its first key.
template <int kKeys>
struct KeyTiles {
  // Tiles from `plain_from` to `plain_to` are wholly visible to the `rows` from `row` on, and need
  // no adjusting.
  SW_DEVICE KeyTiles(const Assignment& assignment, int group, int row, int rows)
      : first(Uniform(assignment.work.first_key)),
        all(Uniform(assignment.work.key_tiles)),
        own(Uniform(assignment.group_tiles[group])),
        last(first + (own - 1) * kKeys),
        plain_from(Uniform(assignment.work.visible.Begin(row + rows - 1))),
        plain_to(Uniform(assignment.scoring.adjusted
                             ? kAdjustAll
                             : assignment.work.visible.End(row + 1) - kKeys)) {}

  // Turns the products of the tile at `key` into scores.
  SW_DEVICE void Score(Fragment<kKeys>& scores, const Assignment& assignment, int warp_row,
                       int key) const {
    if (key < plain_from || key > plain_to) {
      if (plain_to == kAdjustAll) Adjust(scores, assignment, warp_row, key);
      HideOutside(scores, assignment.work.visible, warp_row, key);
    }
  }

  static constexpr int kAdjustAll = INT_MIN;  // A bound that no tile starts within.

  int first;
  int all;  // The block's last tiles may be for the rows of other warpgroups only.
  int own;
  int last;
  int plain_from;
  int plain_to;
};

// Each step multiplies the queries by one tile of keys and the weights of the tile before by its
// values, and then takes the softmax while other warpgroups use the tensor cores. The tile before
// may be the last of the assignment before, so nothing drains between assignments.
//
// A Consumer has Attend(assignment, index) for the steps of its own tiles, End(index) for the last
// output, MultiplyValues() and PinSums().
template <class Consumer, class Element, Tiling kTiling>
class Steps {
 public:
  SW_DEVICE void Run() {
    if (group_ == kTiling.consumers - 1) PassTurn();
    uint32_t index = 0;
    for (;; ++index) {
      const Assignment& assignment = memory_.AwaitAssignment(index);
      if (Uniform(assignment.request == nullptr)) break;
      consumer().Attend(assignment, index);
    }
    StepWithoutKeys();
    consumer().End(index - 1);
    if (group_ == 0) AwaitTurn();  // Leaves no barrier half full.
  }

 private:
  friend Consumer;

  static constexpr int kKeys = kTiling.tile_keys;

  // `warp` counts the block's consumer warps.
  SW_DEVICE Steps(BlockMemory<kTiling>& memory, int warp)
      : memory_(memory), group_(warp / kGroupWarps), warp_row_(warp * kWarpQueries) {}

  SW_DEVICE void AwaitQueries(uint32_t index) {
    query_barriers(index).loaded.Wait(index / kTiling.query_stages);
  }

  // Starts both products. The values' is the first to finish.
  SW_DEVICE void StartStep(Fragment<kKeys>& scores, uint32_t index) {
    AwaitStage(ring_);
    AwaitTurn();
    StartValues();
    StartScores(scores, index);
    PassTurn();
  }

  SW_DEVICE void FinishStep() {
    WaitForProducts<0>();
    consumer().PinSums();
    memory_.step_barriers[ring_.stage].Release();
    ring_.Advance();
  }

  SW_DEVICE void SkipOtherTiles(const KeyTiles<kKeys>& tiles) {
#pragma unroll 1
    for (int tile = tiles.own; tile < tiles.all; ++tile) StepWithoutKeys();
  }

  SW_DEVICE void AwaitStage(RingCursor<kTiling.stages> at) {
    (kTiling.float8() ? memory_.transposed[at.stage] : memory_.step_barriers[at.stage].loaded)
        .Wait(at.lap);
  }

  // The warpgroups start their products in turn, so that one's softmax meets another's products.
  SW_DEVICE void AwaitTurn() const { NamedBarrierSync(1 + group_, 2 * kGroupThreads); }
  SW_DEVICE void PassTurn() const {
    NamedBarrierArrive(group_ + 1 == kTiling.consumers ? 1 : 2 + group_, 2 * kGroupThreads);
  }

  SW_DEVICE void StartPendingValues() {
    consumer().PinSums();
    BeginProducts();
    consumer().MultiplyValues();
    CommitProducts();
    pending_ = Pending::kNothing;
  }

  SW_DEVICE void StartScores(Fragment<kKeys>& scores, uint32_t index) {
    const auto& keys = memory_.keys[ring_.stage];
    BeginProducts();
#pragma unroll
    for (int byte = 0; byte < BlockMemory<kTiling>::kKeyBytes; byte += kProductBytes) {
      Wgmma<Element>(scores.values, queries(index).Operand(0, byte), keys.Operand(0, byte),
                     byte != 0);
    }
    CommitProducts();
  }

  SW_DEVICE auto& queries(uint32_t index) {
    return memory_.queries[group_][index % kTiling.query_stages];
  }
  SW_DEVICE TileBarriers& query_barriers(uint32_t index) {
    return memory_.query_barriers[group_][index % kTiling.query_stages];
  }

  SW_DEVICE Consumer& consumer() { return static_cast<Consumer&>(*this); }

  SW_DEVICE void StepWithoutKeys() {
    AwaitStage(ring_);
    AwaitTurn();
    StartValues();
    PassTurn();
    FinishStep();
  }

  SW_DEVICE void StartValues() {
    if (pending_ != Pending::kNothing) return StartPendingValues();
    // An empty commit, so that every step has the same number.
    consumer().PinSums();
    BeginProducts();
    CommitProducts();
  }

  BlockMemory<kTiling>& memory_;
  const int group_;
  const int warp_row_;  // The warp's first row within a tile of queries.
  RingCursor<kTiling.stages> ring_;
  Pending pending_ = Pending::kNothing;
};

}  // namespace sidewarp::kernels::cuda::hopper

#endif  // SIDEWARP_KERNELS_CUDA_HOPPER_STEPS_CUH_
