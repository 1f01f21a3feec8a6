// A warpgroup that computes float8 attention for 64 queries of each assignment.
#ifndef SIDEWARP_KERNELS_CUDA_HOPPER_FLOAT8_CONSUMER_CUH_
#define SIDEWARP_KERNELS_CUDA_HOPPER_FLOAT8_CONSUMER_CUH_

#include <algorithm>
#include <cmath>

#include "kernels/cuda/hopper/float8_softmax.cuh"
#include "kernels/cuda/hopper/output.cuh"
#include "kernels/cuda/hopper/steps.cuh"
#include "kernels/cuda/hopper/transpose.cuh"

namespace sidewarp::kernels::cuda::hopper {

// The tensor cores keep about 14 bits of a float8 sum, and e4m3 weights have little range. So the
// keys go in runs, each with sums and a reference of its own, and finished runs are merged in
// float32 in the warp's Carry. The first tile is a run by itself: its keys often outweigh all
// others.
template <Tiling kTiling>
class Float8Consumer : public Steps<Float8Consumer<kTiling>, __nv_fp8_e4m3, kTiling> {
  using Base = Steps<Float8Consumer, __nv_fp8_e4m3, kTiling>;
  using Base::kKeys, Base::memory_, Base::group_, Base::warp_row_, Base::ring_, Base::pending_;
  friend Base;

 public:
  SW_DEVICE Float8Consumer(BlockMemory<kTiling>& memory, int warp) : Base(memory, warp) {}

 private:
  static constexpr int kDim = kTiling.value_dim;
  // A run loses about 1% of a sum whose terms have one sign. Runs half as long lose 0.7%, and take
  // a tenth more time.
  static constexpr int kRunKeys = 1536;
  static_assert(kRunKeys % kKeys == 0 && kKeys % kProductBytes == 0 && !kTiling.stages_output());

  // What a row's sums in this run, and those of its earlier runs, count in their merger.
  struct Shares {
    float2 of_row[kThreadRows];
  };

  SW_DEVICE void Attend(const Assignment& assignment, uint32_t index) {
    // The bounds are the warpgroup's, whose warps must all start their products in the same place.
    const KeyTiles<kKeys> tiles(assignment, group_, group_ * kGroupQueries, kGroupQueries);
    const bool wants_lse = Uniform(assignment.lse != nullptr);
    this->AwaitQueries(index);

    int next_run = tiles.first;
    __builtin_assume(tiles.first <= tiles.last);
#pragma unroll 1
    for (int key = tiles.first; key <= tiles.last; key += kKeys) {
      const int plain_end = min(min(tiles.last, tiles.plain_to), next_run);
      if (key >= tiles.plain_from && key < plain_end && !wants_lse) {
        key = TakePlainSteps(key, Uniform(plain_end), index);
      }
      const bool first = key == tiles.first;
      const bool starts_run = key == next_run;
      if (starts_run) next_run += first ? kKeys : kRunKeys;

      Fragment<kKeys> scores;
      this->StartStep(scores, index);
      WaitForProducts<1>();
      PinSums();
      if (starts_run && !first) CarryRun(wants_lse);
      this->FinishStep();
      Pin(scores.values);
      if (first) {
        if (index != 0) WriteOutput(index - 1);
        softmax_.Reset(assignment.scoring);
        carrying_ = false;
      }
      // Only now: the assignment before keeps its slot until these queries are released.
      if (key == tiles.last) this->query_barriers(index).Release();
      tiles.Score(scores, assignment, warp_row_, key);
      Weigh(scores, starts_run);
      if (wants_lse) softmax_.AddExactly(scores);
    }
    this->SkipOtherTiles(tiles);
  }

  // A step is too short to hide the branches above, so most tiles take this loop. None of them is
  // the last, starts a run or needs adjusting. Returns the tile after them.
  SW_DEVICE int TakePlainSteps(int key, int end, uint32_t index) {
    // Looking for the next stage while the products run is free, if the loads are far enough ahead.
    constexpr bool kLookAhead = kTiling.stages > 2;
    if (kLookAhead) this->AwaitStage(ring_);
#pragma unroll 1
    do {
      Fragment<kKeys> scores;
      if (!kLookAhead) this->AwaitStage(ring_);
      this->AwaitTurn();
      this->StartPendingValues();
      this->StartScores(scores, index);
      this->PassTurn();
      if (kLookAhead) {
        auto next = ring_;
        next.Advance();
        this->AwaitStage(next);
      }
      this->FinishStep();
      Pin(scores.values);
      Weigh(scores, /*starts_run=*/false);
      key += kKeys;
    } while (key < end);
    return key;
  }

  SW_DEVICE void End(uint32_t index) {
    WriteOutput(index);
    WaitForStoreReads();
  }

  SW_DEVICE void Weigh(Fragment<kKeys>& scores, bool starts_run) {
    if (starts_run || !softmax_.settled() || !softmax_.TryWeigh(scores, weights_)) {
      float corrections[kThreadRows];
      softmax_.MoveReference(scores, starts_run, corrections);
      if (!starts_run) {
        output_.ScaleRows(corrections);
        weight_sums_.ScaleRows(corrections);
      }
      softmax_.TryWeigh(scores, weights_);  // Only a NaN fails now, and it stays one.
    }
    pending_ = starts_run ? Pending::kFirstTile : Pending::kLaterTile;
  }

  // The weights are also multiplied by ones. Their sums then have the same rounding as the output.
  SW_DEVICE void MultiplyValues() {
    constexpr int kPanelColumns = std::min(kDim, kSwizzleBytes);
    auto& panels = reinterpret_cast<Fragment<kPanelColumns>(&)[kDim / kPanelColumns]>(output_);
    const auto ones = MatrixDescriptor::Unswizzled(SharedAddress(memory_.ones.data()), 0);
#pragma unroll
    for (int step = 0; step < kKeys / 32; ++step) {
      const bool add = step != 0 || pending_ == Pending::kLaterTile;
#pragma unroll
      for (int panel = 0; panel < kDim / kPanelColumns; ++panel) {
        Wgmma<__nv_fp8_e4m3>(panels[panel].values, weights_[step],
                             TransposedOperand(memory_.values[ring_.stage], panel, step * 32), add);
      }
      Wgmma<__nv_fp8_e4m3>(weight_sums_.values, weights_[step], ones, add);
    }
  }

  SW_DEVICE void PinSums() {
    Pin(output_.values);
    Pin(weight_sums_.values);
  }

  // Merges the carried rows into the softmax and `weight_sums`.
  SW_DEVICE Shares JoinRows(float (&weight_sums)[kThreadRows], bool wants_lse) {
    Shares shares;
    const CarriedRows& rows = carried_rows();
#pragma unroll
    for (int row = 0; row < kThreadRows; ++row) {
      const auto [own, earlier] = shares.of_row[row] = softmax_.Join(row, rows.references[row]);
      weight_sums[row] = weight_sums[row] * own + rows.weight_sums[row] * earlier;
      // Each lane of the quad takes its part of the carried total.
      if (wants_lse)
        softmax_.total(row) = softmax_.total(row) * own + rows.totals[row] * earlier / 4;
    }
    return shares;
  }

  SW_DEVICE float4 OwnSums(int n) const {
    const float* sums = output_.values + 4 * n;
    return {sums[0], sums[1], sums[2], sums[3]};
  }

  SW_DEVICE float4 JoinedSums(int n, const Shares& shares) {
    const float4 own = OwnSums(n), earlier = carry().sums[n][Lane()];
    const auto [upper, lower] = shares.of_row;
    return {own.x * upper.x + earlier.x * upper.y, own.y * upper.x + earlier.y * upper.y,
            own.z * lower.x + earlier.z * lower.y, own.w * lower.x + earlier.w * lower.y};
  }

  // It must leave the sums as they are, or ptxas would not let the scores' product run beside it.
  SW_DEVICE void CarryRun(bool wants_lse) {
    float weight_sums[kThreadRows] = {weight_sums_.at(0, 0), weight_sums_.at(1, 0)};
    if (carrying_) {
      const Shares shares = JoinRows(weight_sums, wants_lse);
#pragma unroll
      for (int n = 0; n < kDim / 8; ++n) carry().sums[n][Lane()] = JoinedSums(n, shares);
    } else {
      WaitForStoreReads();  // Of the last output.
      __syncwarp();
#pragma unroll
      for (int n = 0; n < kDim / 8; ++n) carry().sums[n][Lane()] = OwnSums(n);
    }
    __syncwarp();
    CarriedRows& rows = carried_rows();
#pragma unroll
    for (int row = 0; row < kThreadRows; ++row) {
      const float total = wants_lse ? QuadSum(softmax_.total(row)) : 0;
      if (Lane() % 4 != 0) continue;
      rows.references[row] = softmax_.reference(row);
      rows.weight_sums[row] = weight_sums[row];
      rows.totals[row] = total;
    }
    __syncwarp();
    carrying_ = true;
  }

  // The output leaves through the warp's Carry.
  SW_DEVICE void WriteOutput(uint32_t index) {
    const Assignment& assignment = memory_.assignment(index);
    const int rounding = Uniform(assignment.rounding);
    const bool has_sink = Uniform(assignment.sink != -INFINITY);
    const bool wants_lse = Uniform(assignment.lse != nullptr);
    float weight_sums[kThreadRows] = {weight_sums_.at(0, 0), weight_sums_.at(1, 0)};
    if (carrying_) {
      const Shares shares = JoinRows(weight_sums, wants_lse);
#pragma unroll
      for (int n = 0; n < kDim / 8; ++n) {
        const float4 sums = JoinedSums(n, shares);
        float* own = output_.values + 4 * n;
        own[0] = sums.x, own[1] = sums.y, own[2] = sums.z, own[3] = sums.w;
      }
    }
    if (wants_lse) {
      Totals exact = softmax_.Finish(assignment.scoring.unit);
      if (has_sink) exact.AddSink(assignment.sink);
      StoreLse(exact, assignment, warp_row_);
    }
    constexpr float kUnit = Float8Softmax::kReferenceWeight;
    Totals totals = {.logits = {softmax_.reference(0) * assignment.scoring.unit,
                                softmax_.reference(1) * assignment.scoring.unit},
                     .sums = {weight_sums[0] * (1 / kUnit), weight_sums[1] * (1 / kUnit)}};
    if (has_sink) totals.AddSink(assignment.sink);
    const float scale = assignment.value_scale * (1 / kUnit);
    const Ending ending = {
        .normalizers = {totals.Normalizer(0) * scale, totals.Normalizer(1) * scale},
        .rounding = rounding};

    WaitForStoreReads();
    __syncwarp();
    auto& tile = carry().output;
    WriteToTile<__nv_bfloat16>(output_, ending, tile, 0);
    FenceForCopyEngine();
    __syncwarp();
    if (warp_row_ < assignment.work.queries && ElectLane()) {
      TensorOrigin origin = assignment.work.query_origin;
      origin.token += warp_row_;
      tile.template Store<kDim * kOutputBytes>(assignment.request->out, origin, 0);
    }
  }

  SW_DEVICE auto& carry() { return memory_.carries[warp_row_ / kWarpQueries]; }
  SW_DEVICE CarriedRows& carried_rows() {
    return memory_.carried_rows[warp_row_ / kThreadRows + Lane() / 4];
  }

  Float8Softmax softmax_;
  bool carrying_ = false;  // Whether the assignment has a finished run.
  Packed weights_[kKeys / 32];
  Fragment<kDim> output_;
  Fragment<8> weight_sums_;  // The same in each column.
};

}  // namespace sidewarp::kernels::cuda::hopper

#endif  // SIDEWARP_KERNELS_CUDA_HOPPER_FLOAT8_CONSUMER_CUH_
