// One warp's running attention over its rows and its share of the keys.
#ifndef SIDEWARP_KERNELS_CUDA_MMA_WARP_H_
#define SIDEWARP_KERNELS_CUDA_MMA_WARP_H_
#include <cmath>
#include <cstdint>
#include <numbers>

#include "kernels/cuda/mma/products.h"
#include "kernels/cuda/mma/scores.h"

namespace sidewarp::kernels::mma {

template <class C>
SW_WAVE_FN float Exp(float x) {
  return C::kFloat32 ? expf(x) : Exp2(x * std::numbers::log2e_v<float>);
}

// What weights are taken relative to. Until a row has seen a key, anything finite will do.
SW_WAVE_FN float BaseOf(float max) { return max == -INFINITY ? 0 : max; }

template <class C>
class Warp {
 public:
  // REQUIRES: the block's rows are described.
  SW_WAVE_FN explicit Warp(const Shared<C>& shared) {
    const Segment& segment = shared.segment;
    const KeyRange first = segment.Window(shared.rows[C::WarpRow()].query);
    const KeyRange last = segment.Window(shared.rows[C::WarpRow() + C::kWarpRows - 1].query);
    seen_by_any_ = {first.begin, C::WarpRow() < shared.work.rows ? last.end : 0};
    seen_by_all_ = {last.begin, segment.mask.data == nullptr ? first.end : 0};
    adjusted_ =
        segment.softcap != 0 || segment.alibi_slopes != nullptr || segment.mask.data != nullptr;
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      factors_[slot] = shared.rows[C::WarpRow() + Scores<C>::RowOf(slot)].factor;
      totals_[slot] = {.max = -INFINITY, .sum = 0};
    }
  }

  // Takes in the tile that starts at key `tile_key` of the sequence.
  SW_WAVE_FN void Attend(const Shared<C>& shared, const typename Shared<C>::Stage& stage,
                         int tile_key) {
#pragma unroll 1
    for (int step = 0; step < C::kTileKeys; step += C::kShares * C::kStepKeys) {
      const int in_tile = step + C::WarpShare() * C::kStepKeys;
      const int key = tile_key + in_tile;
      if (key >= seen_by_any_.end || key + C::kStepKeys <= seen_by_any_.begin) continue;

      Scores<C> scores = MultiplyKeys<C>(shared.in.queries, stage.keys, in_tile);
      scores.ForEach([&](float& score, int slot, int) { score *= factors_[slot]; });
      if (adjusted_) [[unlikely]]
        Adjust(shared, key, scores);
      const bool hides = key < seen_by_all_.begin || key + C::kStepKeys > seen_by_all_.end;
      const uint32_t shown = hides ? Hide(shared, key, scores) : 0;
      Weigh(scores);

      // A weight of 0 does not hide a NaN. But what a lone query's window hides is never loaded.
      if (!hides || (shared.segment.queries == 1 && shared.segment.mask.data == nullptr))
          [[likely]] {
        MultiplyValues<C, false>(scores, stage.values, in_tile, sums_);
      } else if (wave::Ballot(MultiplyValues<C, true>(scores, stage.values, in_tile, sums_)) != 0) {
        AddNonFiniteValues<C>(shown, stage.values, in_tile, sums_);
      }
    }
  }

  SW_WAVE_FN void Store(int rows, typename Shared<C>::Outputs& out) {
    // Neighbouring dims are elements 0 and 1 of four, or with float8 values 0 and 2.
    constexpr int kNeighbour = C::kFloat8 ? 2 : 1;
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      Totals totals = totals_[slot];
      totals.sum += ShuffleFloat(totals.sum, LaneIndex() ^ 1);
      totals.sum += ShuffleFloat(totals.sum, LaneIndex() ^ 2);
      const int row = C::WarpRow() + sums_.RowOf(slot);
      if (row >= rows) continue;
      if (LaneIndex() % 4 == 0) out.totals[C::WarpShare()][row] = totals;
#pragma unroll
      for (int i = 0; i < sums_.kElements; ++i) {
        if ((i & kNeighbour) != 0) continue;
        *reinterpret_cast<wave::Vector<float, 2>*>(&out.sums[C::WarpShare()][row][DimOf<C>(i)]) = {
            {sums_.at(slot, i), sums_.at(slot, i | kNeighbour)}};
      }
    }
  }

 private:
  static constexpr int kSlots = Scores<C>::kSlots;

  // A row's `max` need only be near enough to its highest score that no weight passes 2^8. So most
  // steps do not rescale the sums.
  static constexpr float kSlack = C::kFloat32 ? 0 : 5.5F;

  // Turns scores into weights.
  SW_WAVE_FN void Weigh(Scores<C>& scores) {
    float maxima[kSlots];
    bool rose = false;
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      maxima[slot] = totals_[slot].max;
#pragma unroll
      for (int i = 0; i < scores.kElements; ++i) {
        maxima[slot] = fmaxf(maxima[slot], scores.at(slot, i));
      }
      rose |= maxima[slot] > totals_[slot].max + kSlack;
    }
    if (wave::Ballot(rose) != 0) {
      float shrinks[kSlots];
#pragma unroll
      for (int slot = 0; slot < kSlots; ++slot) {
        float max = fmaxf(maxima[slot], ShuffleFloat(maxima[slot], LaneIndex() ^ 1));
        max = fmaxf(max, ShuffleFloat(max, LaneIndex() ^ 2));
        shrinks[slot] = Exp<C>(totals_[slot].max - BaseOf(max));
        totals_[slot] = {.max = max, .sum = totals_[slot].sum * shrinks[slot]};
      }
      sums_.ForEach([&](float& sum, int slot, int) { sum *= shrinks[slot]; });
    }
    scores.ForEach([&](float& score, int slot, int) {
      score = Exp<C>(score - BaseOf(totals_[slot].max));
      totals_[slot].sum += score;
    });
  }

  KeyRange seen_by_any_;  // Of the warp's rows.
  KeyRange seen_by_all_;
  bool adjusted_;
  float factors_[kSlots];
  Totals totals_[kSlots];  // The sums are of this lane's weights alone.
  Sums<C> sums_;
};

}  // namespace sidewarp::kernels::mma

#endif  // SIDEWARP_KERNELS_CUDA_MMA_WARP_H_
