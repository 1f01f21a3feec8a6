// A warpgroup that computes attention for 64 queries of each assignment.
#ifndef SIDEWARP_KERNELS_CUDA_HOPPER_CONSUMER_CUH_
#define SIDEWARP_KERNELS_CUDA_HOPPER_CONSUMER_CUH_

#include <climits>
#include <cmath>
#include <type_traits>

#include "kernels/cuda/hopper/block_memory.cuh"
#include "kernels/cuda/hopper/output.cuh"
#include "kernels/cuda/hopper/scores.cuh"
#include "kernels/cuda/hopper/softmax.cuh"

namespace sidewarp::kernels::cuda::hopper {

// Each step multiplies the queries by one tile of keys and the weights of the tile before by its
// values, and then takes the softmax while other warpgroups use the tensor cores. The tile before
// may be the last of the assignment before, so nothing drains between assignments.
template <class Element, Tiling kTiling>
class Consumer {
 public:
  // `warp` counts the block's consumer warps.
  SW_DEVICE Consumer(BlockMemory<kTiling>& memory, int warp)
      : memory_(memory), group_(warp / kGroupWarps), warp_row_(warp * kWarpQueries) {}

  SW_DEVICE void Run() {
    if (group_ == kTiling.consumers - 1) PassTurn();
    uint32_t index = 0;
    for (;; ++index) {
      const Assignment& assignment = memory_.AwaitAssignment(index);
      if (Uniform(assignment.request == nullptr)) break;
      Attend(assignment, index);
    }
    StepWithoutKeys();
    WriteOutput(index - 1, FinishSoftmax(index - 1));
    if (group_ == 0) AwaitTurn();  // Leaves no barrier half full.
  }

 private:
  // What the weights that still await their values belong to.
  enum class Pending { kNothing, kFirstTile, kLaterTile };

  static constexpr bool kFloat8 = kTiling.float8();
  using Weight = std::conditional_t<kFloat8, __half, Element>;  // And the values that it meets.
  using Output = std::conditional_t<kFloat8, __nv_bfloat16, Element>;

  static constexpr int kKeys = kTiling.tile_keys;
  static constexpr int kAdjustAll = INT_MIN;  // A bound that no tile starts within.

  SW_DEVICE void Attend(const Assignment& assignment, uint32_t index) {
    const Work& work = assignment.work;
    const int first_key = Uniform(work.first_key);
    const int tiles = Uniform(work.key_tiles);
    const int own_tiles = Uniform(assignment.group_tiles[group_]);
    const int last_key = first_key + (own_tiles - 1) * kKeys;
    // Tiles that start within these bounds are wholly visible to this warp, and need no adjusting.
    const int plain_from = Uniform(work.visible.Begin(warp_row_ + kWarpQueries - 1));
    const int plain_to =
        Uniform(assignment.scoring.adjusted ? kAdjustAll : work.visible.End(warp_row_ + 1) - kKeys);
    query_barriers(index).loaded.Wait(index / kTiling.query_stages);

    __builtin_assume(first_key <= last_key);
#pragma unroll 1
    for (int key = first_key; key <= last_key; key += kKeys) {
      // A float8 step is too short to hide the branches below.
      if (kFloat8 && key != first_key && key >= plain_from) {
#pragma unroll 1
        for (const int end = min(last_key, plain_to); key < end; key += kKeys) PlainStep(index);
      }
      const bool first = key == first_key;
      Fragment<kKeys> scores;

      // Start both products.
      BeginStep();
      StartValues();
      StartScores(scores, index);
      PassTurn();

      // While they run, finish the assignment before.
      const bool ends_earlier = first && index != 0;
      const Ending ending = ends_earlier ? FinishSoftmax(index - 1) : Ending{};
      if (first) softmax_.Reset(assignment.scoring);
      WaitForProducts<1>();
      Pin(output_.values);
      if (ends_earlier) WriteOutput(index - 1, ending);

      // Turn the scores into the next step's weights.
      FinishProducts();
      Pin(scores.values);
      if (!kTiling.stages_output() && key == last_key) query_barriers(index).Release();
      if (key < plain_from || key > plain_to) {
        if (plain_to == kAdjustAll) Adjust(scores, assignment, warp_row_, key);
        HideOutside(scores, work.visible, warp_row_, key);
      }
      Weigh(scores, first);
    }
    // The block's last tiles may be for the rows of other warpgroups only.
#pragma unroll 1
    for (int tile = own_tiles; tile < tiles; ++tile) StepWithoutKeys();
  }

  // For a tile that is neither first nor last, and needs no adjusting.
  SW_DEVICE void PlainStep(uint32_t index) {
    Fragment<kKeys> scores;
    BeginStep();
    MultiplyValues();
    StartScores(scores, index);
    PassTurn();
    FinishProducts();
    Pin(scores.values);
    Weigh(scores, /*first=*/false);
  }

  SW_DEVICE void Weigh(Fragment<kKeys>& scores, bool first) {
    bool move = !softmax_.settled();
#pragma unroll 1
    do {
      if (move) {
        float corrections[kThreadRows];
        softmax_.MoveReference(scores, corrections);
        if (!first) output_.ScaleRows(corrections);
      }
      move = true;
    } while (!softmax_.template TryWeigh<Weight>(scores, weights_));
    pending_ = first ? Pending::kFirstTile : Pending::kLaterTile;
  }

  SW_DEVICE void StepWithoutKeys() {
    BeginStep();
    StartValues();
    PassTurn();
    FinishProducts();
  }

  SW_DEVICE void BeginStep() {
    (kFloat8 ? memory_.widened[ring_.stage] : memory_.step_barriers[ring_.stage].loaded)
        .Wait(ring_.lap);
    AwaitTurn();
  }

  SW_DEVICE void FinishProducts() {
    WaitForProducts<0>();
    Pin(output_.values);
    memory_.step_barriers[ring_.stage].Release();
    ring_.Advance();
  }

  // The warpgroups start their products in turn, so that one's softmax meets another's products.
  SW_DEVICE void AwaitTurn() const { NamedBarrierSync(1 + group_, 2 * kGroupThreads); }
  SW_DEVICE void PassTurn() const {
    NamedBarrierArrive(group_ + 1 == kTiling.consumers ? 1 : 2 + group_, 2 * kGroupThreads);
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

  SW_DEVICE void StartValues() {
    if (pending_ != Pending::kNothing) return MultiplyValues();
    // An empty commit, so that every step has the same number.
    Pin(output_.values);
    BeginProducts();
    CommitProducts();
  }

  SW_DEVICE void MultiplyValues() {
    Pin(output_.values);
    BeginProducts();
#pragma unroll
    for (int step = 0; step < kKeys / 16; ++step) {
      Wgmma<Weight>(output_.values, weights_[step], values().Operand(step * 16, 0),
                    step != 0 || pending_ == Pending::kLaterTile);
    }
    CommitProducts();
    pending_ = Pending::kNothing;
  }

  SW_DEVICE Ending FinishSoftmax(uint32_t index) {
    const Assignment& assignment = memory_.assignment(index);
    // Read together: the tensor cores keep shared memory busy, and each trip to it is slow.
    const int rounding = Uniform(assignment.rounding);
    const bool has_sink = Uniform(assignment.sink != -INFINITY);
    const bool wants_lse = Uniform(assignment.lse != nullptr);
    Totals totals = softmax_.Finish(assignment.scoring.unit);
    if (has_sink) totals.AddSink(assignment.sink);
    if (wants_lse) StoreLse(totals, assignment, warp_row_);
    const float scale = kFloat8 ? assignment.value_scale : 1;
    return {.normalizers = {totals.Normalizer(0) * scale, totals.Normalizer(1) * scale},
            .rounding = rounding};
  }

  SW_DEVICE void WriteOutput(uint32_t index, const Ending& ending) {
    if constexpr (kTiling.stages_output()) {
      WriteToTile<Output>(output_, ending, queries(index), warp_row_ % kGroupQueries);
      __syncwarp();
      if (ElectLane()) memory_.output_written[group_][index % kTiling.query_stages].Arrive();
    } else {
      WriteToTensor<Output>(output_, ending, memory_.assignment(index), warp_row_);
    }
  }

  SW_DEVICE const auto& values() const {
    if constexpr (kFloat8) {
      return memory_.wide_values[ring_.stage];
    } else {
      return memory_.values[ring_.stage];
    }
  }
  SW_DEVICE auto& queries(uint32_t index) {
    return memory_.queries[group_][index % kTiling.query_stages];
  }
  SW_DEVICE TileBarriers& query_barriers(uint32_t index) {
    return memory_.query_barriers[group_][index % kTiling.query_stages];
  }

  BlockMemory<kTiling>& memory_;
  const int group_;
  const int warp_row_;  // The warp's first row within a tile of queries.
  RingCursor<kTiling.stages> ring_;
  Softmax softmax_;
  Packed weights_[kKeys / 16];
  Pending pending_ = Pending::kNothing;
  Fragment<kTiling.value_dim> output_;
};

}  // namespace sidewarp::kernels::cuda::hopper

#endif  // SIDEWARP_KERNELS_CUDA_HOPPER_CONSUMER_CUH_
