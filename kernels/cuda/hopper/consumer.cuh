// A warpgroup that computes attention for 64 queries of each assignment.
#ifndef SIDEWARP_KERNELS_CUDA_HOPPER_CONSUMER_CUH_
#define SIDEWARP_KERNELS_CUDA_HOPPER_CONSUMER_CUH_

#include "kernels/cuda/hopper/block_memory.cuh"
#include "kernels/cuda/hopper/output.cuh"
#include "kernels/cuda/hopper/scores.cuh"
#include "kernels/cuda/hopper/softmax.cuh"

namespace sidewarp::kernels::cuda::hopper {

// Each step starts the scores of one tile of keys and the values product of the tile before, and
// takes the softmax while the latter runs. The tile before may be the last of the assignment
// before, so the tensor cores do not drain between assignments.
template <class Element, Tiling kTiling>
class Consumer {
 public:
  // `warp` counts the block's consumer warps.
  SW_DEVICE Consumer(BlockMemory<kTiling>& memory, int warp)
      : memory_(memory), warp_(warp), group_(warp / kGroupWarps) {
    Fragment<kKeys> no_weights;
    no_weights.Clear();
    KeepWeights(no_weights);
    output_.Clear();
  }

  SW_DEVICE void Run() {
    if (group_ == kTiling.consumers - 1) PassTurn();
    uint32_t index = 0;
    for (;; ++index) {
      const Assignment& assignment = memory_.AwaitAssignment(index);
      if (Uniform(assignment.request == nullptr)) break;
      Attend(assignment, index);
    }
    AwaitValues();
    AwaitTurn();
    StartValues();
    if (group_ != kTiling.consumers - 1) PassTurn();
    FinishValues(true);
    StoreOutput(index - 1);
    WaitForStoreReads();
  }

 private:
  static constexpr int kKeys = kTiling.tile_keys;

  SW_DEVICE void Attend(const Assignment& assignment, uint32_t index) {
    const VisibleKeys visible = assignment.work.visible;
    const int first_key = Uniform(assignment.work.first_key);
    const int last_key = first_key + (Uniform(assignment.work.key_tiles) - 1) * kKeys;
    // Tiles that start within these bounds are wholly visible to this warp, and need no adjusting.
    const int plain_from = Uniform(visible.Begin(warp_row() + kWarpQueries - 1));
    const int plain_to =
        Uniform(assignment.scoring.adjusted ? -1 : visible.End(warp_row() + 1) - kKeys);
    Softmax softmax(assignment.scoring);
    AwaitQueries(index);

    __builtin_assume(first_key <= last_key);
#pragma unroll 1
    for (int key = first_key; key <= last_key; key += kKeys) {
      const bool has_weights = key != first_key || index != 0;
      Fragment<kKeys> scores;
      memory_.key_barriers[key_ring_.stage].loaded.Wait(key_ring_.lap);
      if (has_weights) AwaitValues();
      AwaitTurn();
      StartScores(scores);
      StartValues();
      PassTurn();

      WaitForProducts<1>();
      Pin(scores.values);
      memory_.key_barriers[key_ring_.stage].Release();
      key_ring_.Advance();
      if (key == (kTiling.queries_in_registers ? first_key : last_key)) query_barriers().Release();
      if (key < plain_from || key > plain_to) {
        if (Uniform(assignment.scoring.adjusted)) Adjust(scores, assignment, warp_row(), key);
        HideOutside(scores, assignment.work.visible, warp_row(), key);
      }
      float corrections[kThreadRows];
      const bool moved = softmax.Weigh(scores, corrections);
      Pin(scores.values);

      FinishValues(has_weights);
      KeepWeights(scores);
      if (key == first_key) {
        if (index != 0) StoreOutput(index - 1);
        output_.Clear();
        Pin(output_.values);  // Or the zeros get registers of their own.
      } else if (moved) {
        output_.ScaleRows(corrections);
      }
    }
    FinishRows(softmax, assignment);
  }

  // The warpgroups start their products in turn, so that one's softmax meets another's products.
  SW_DEVICE void AwaitTurn() const { NamedBarrierSync(1 + group_, 2 * kGroupThreads); }
  SW_DEVICE void PassTurn() const {
    NamedBarrierArrive(group_ + 1 == kTiling.consumers ? 1 : 2 + group_, 2 * kGroupThreads);
  }

  SW_DEVICE void AwaitQueries(uint32_t index) {
    query_barriers().loaded.Wait(index);
    if constexpr (kTiling.queries_in_registers) {
      memory_.queries[group_].ForEachMatrices(
          warp_row() % kGroupQueries,
          [&](int step, uint32_t address) { LoadMatrices(queries_[step], address); });
    }
  }

  SW_DEVICE void StartScores(Fragment<kKeys>& scores) {
    const auto& keys = memory_.keys[key_ring_.stage];
    BeginProducts();
#pragma unroll
    for (int step = 0; step < kTiling.head_dim / 16; ++step) {
      if constexpr (kTiling.queries_in_registers) {
        Wgmma<Element, false>(scores.values, queries_[step], keys.Operand(0, step * 16), step != 0);
      } else {
        Wgmma<Element, false>(scores.values, memory_.queries[group_].Operand(0, step * 16),
                              keys.Operand(0, step * 16), step != 0);
      }
    }
    CommitProducts();
  }

  SW_DEVICE void KeepWeights(const Fragment<kKeys>& weights) {
#pragma unroll
    for (int step = 0; step < kKeys / 16; ++step) {
      weights.template Pack<Element>(step * 16, weights_[step]);
    }
  }

  SW_DEVICE void AwaitValues() {
    memory_.value_barriers[value_ring_.stage].loaded.Wait(value_ring_.lap);
  }

  // A block's very first step has no weights yet. It multiplies all the same, and drops the
  // result: a product under a branch would make the compiler serialise them all.
  SW_DEVICE void StartValues() {
    const auto& values = memory_.values[value_ring_.stage];
    Pin(output_.values);
    BeginProducts();
#pragma unroll
    for (int step = 0; step < kKeys / 16; ++step) {
      Wgmma<Element, true>(output_.values, weights_[step], values.Operand(step * 16, 0), true);
    }
    CommitProducts();
  }

  SW_DEVICE void FinishValues(bool has_weights) {
    WaitForProducts<0>();
    Pin(output_.values);
    if (has_weights) {
      memory_.value_barriers[value_ring_.stage].Release();
      value_ring_.Advance();
    }
  }

  SW_DEVICE void FinishRows(const Softmax& softmax, const Assignment& assignment) {
#pragma unroll
    for (int row = 0; row < kThreadRows; ++row) {
      const auto [normalizer, lse] = softmax.Finish(row, assignment.scoring.unit, assignment.sink);
      normalizers_[row] = normalizer;
      const int query = warp_row() + RowInWarp(row);
      if (assignment.lse != nullptr && FirstColumn() == 0 && query < assignment.work.queries) {
        assignment.lse[query] = lse;
      }
    }
  }

  SW_DEVICE void StoreOutput(uint32_t index) {
    const Assignment& assignment = memory_.assignments[index % kAssignmentSlots];
    PackedRows<kTiling.value_dim> rows;
    Normalize<Element>(output_, normalizers_, Uniform(assignment.rounding), rows);
    if constexpr (kTiling.stages_output) {
      StoreStaged(rows, assignment, warp_row(), memory_.outputs[warp_]);
    } else {
      StoreDirectly<kTiling.value_dim>(rows, assignment, warp_row());
    }
  }

  SW_DEVICE int warp_row() const { return warp_ * kWarpQueries; }
  SW_DEVICE TileBarriers& query_barriers() { return memory_.query_barriers[group_]; }

  BlockMemory<kTiling>& memory_;
  const int warp_;
  const int group_;
  RingCursor<kTiling.key_stages> key_ring_;
  RingCursor<kTiling.value_stages> value_ring_;
  uint32_t queries_[kTiling.head_dim / 16][4];  // Unused unless they are kept in registers.
  uint32_t weights_[kKeys / 16][4];             // Of the tile before.
  Fragment<kTiling.value_dim> output_;
  float normalizers_[kThreadRows] = {};  // Of the assignment before.
};

}  // namespace sidewarp::kernels::cuda::hopper

#endif  // SIDEWARP_KERNELS_CUDA_HOPPER_CONSUMER_CUH_
