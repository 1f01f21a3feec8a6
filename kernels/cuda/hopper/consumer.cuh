// A warpgroup that computes 16-bit attention for 64 queries of each assignment.
#ifndef SIDEWARP_KERNELS_CUDA_HOPPER_CONSUMER_CUH_
#define SIDEWARP_KERNELS_CUDA_HOPPER_CONSUMER_CUH_

#include <cmath>

#include "kernels/cuda/hopper/output.cuh"
#include "kernels/cuda/hopper/softmax.cuh"
#include "kernels/cuda/hopper/steps.cuh"

namespace sidewarp::kernels::cuda::hopper {

template <class Element, Tiling kTiling>
class Consumer : public Steps<Consumer<Element, kTiling>, Element, kTiling> {
  using Base = Steps<Consumer, Element, kTiling>;
  using Base::kKeys, Base::memory_, Base::group_, Base::warp_row_, Base::ring_, Base::pending_;
  friend Base;

 public:
  SW_DEVICE Consumer(BlockMemory<kTiling>& memory, int warp) : Base(memory, warp) {}

 private:
  SW_DEVICE void Attend(const Assignment& assignment, uint32_t index) {
    const KeyTiles<kKeys> tiles(assignment, group_, warp_row_, kWarpQueries);
    this->AwaitQueries(index);

    __builtin_assume(tiles.first <= tiles.last);
#pragma unroll 1
    for (int key = tiles.first; key <= tiles.last; key += kKeys) {
      const bool first = key == tiles.first;
      Fragment<kKeys> scores;
      this->StartStep(scores, index);

      // While the products run, finish the assignment before.
      const bool ends_earlier = first && index != 0;
      const Ending ending = ends_earlier ? FinishSoftmax(index - 1) : Ending{};
      if (first) softmax_.Reset(assignment.scoring);
      WaitForProducts<1>();
      PinSums();
      if (ends_earlier) WriteOutput(index - 1, ending);

      // Turn the scores into the next step's weights.
      this->FinishStep();
      Pin(scores.values);
      if (!kTiling.stages_output() && key == tiles.last) this->query_barriers(index).Release();
      tiles.Score(scores, assignment, warp_row_, key);
      Weigh(scores, first);
    }
    this->SkipOtherTiles(tiles);
  }

  SW_DEVICE void End(uint32_t index) { WriteOutput(index, FinishSoftmax(index)); }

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
    } while (!softmax_.template TryWeigh<Element>(scores, weights_));
    pending_ = first ? Pending::kFirstTile : Pending::kLaterTile;
  }

  SW_DEVICE void MultiplyValues() {
    const auto& values = memory_.values[ring_.stage];
#pragma unroll
    for (int step = 0; step < kKeys / 16; ++step) {
      Wgmma<Element>(output_.values, weights_[step], values.Operand(step * 16, 0),
                     step != 0 || pending_ == Pending::kLaterTile);
    }
  }

  SW_DEVICE void PinSums() { Pin(output_.values); }

  SW_DEVICE Ending FinishSoftmax(uint32_t index) {
    const Assignment& assignment = memory_.assignment(index);
    // Read together: the tensor cores keep shared memory busy, and each trip to it is slow.
    const int rounding = Uniform(assignment.rounding);
    const bool has_sink = Uniform(assignment.sink != -INFINITY);
    const bool wants_lse = Uniform(assignment.lse != nullptr);
    Totals totals = softmax_.Finish(assignment.scoring.unit);
    if (has_sink) totals.AddSink(assignment.sink);
    if (wants_lse) StoreLse(totals, assignment, warp_row_);
    return {.normalizers = {totals.Normalizer(0), totals.Normalizer(1)}, .rounding = rounding};
  }

  SW_DEVICE void WriteOutput(uint32_t index, const Ending& ending) {
    if constexpr (kTiling.stages_output()) {
      WriteToTile<Element>(output_, ending, this->queries(index), warp_row_ % kGroupQueries);
      __syncwarp();
      if (ElectLane()) memory_.output_written[group_][index % kTiling.query_stages].Arrive();
    } else {
      WriteToTensor<Element>(output_, ending, memory_.assignment(index), warp_row_);
    }
  }

  Softmax softmax_;
  Packed weights_[kKeys / 16];
  Fragment<kTiling.value_dim> output_;
};

}  // namespace sidewarp::kernels::cuda::hopper

#endif  // SIDEWARP_KERNELS_CUDA_HOPPER_CONSUMER_CUH_
