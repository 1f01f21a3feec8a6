// One warp's running attention over its rows and its share of the keys.
#ifndef SIDEWARP_KERNELS_CUDA_MMA_WARP_H_
#define SIDEWARP_KERNELS_CUDA_MMA_WARP_H_
#include <cmath>
#include <cstdint>
#include <numbers>

#include "kernels/cuda/mma/non_finite.h"
#include "kernels/cuda/mma/products.h"
#include "kernels/cuda/mma/scores.h"

namespace sidewarp::kernels::mma {

template <class C>
SW_WAVE_FN float Exp(float x) {
  return C::kFloat32 ? expf(x) : Exp2(x * std::numbers::log2e_v<float>);
}

// What weights are taken relative to. Until a row has seen a key, anything finite will do.
SW_WAVE_FN float BaseOf(float max) { return max == -INFINITY ? 0 : max; }

// What a warp must look out for in its share of a tile.
struct Hazards {
  bool hides = false;    // Some row may not see some key.
  bool spoiled = false;  // And some value is not finite.
  bool idle = false;     // No row sees any key.
};

// The whole team calls this, for the tile that starts at key `tile_key`.
template <class C>
SW_WAVE_FN Hazards FindHazards(const Shared<C>& shared, typename Shared<C>::Stage& stage,
                               int tile_key) {
  const Segment& segment = shared.segment;
  const Work& work = shared.work;
  const int key = tile_key + Team<C>::FirstKey();
  if (Team<C>::Agree(key >= work.seen_by_all.begin && key + C::kStepKeys <= work.seen_by_all.end)) {
    return {};
  }
  if (Team<C>::Agree(key >= work.keys.end)) return {.idle = true};  // These were not loaded.
  // What a lone query's window hides is never loaded.
  if ((segment.queries > 1 || segment.mask.data != nullptr) &&
      HasNonFiniteValues<C>(stage.values)) {
    return {.hides = true, .spoiled = true};
  }
  const Row* rows = &shared.rows[C::WarpRow()];
  const bool sees = C::WarpRow() < work.rows &&
                    key + C::kStepKeys > segment.Window(rows[0].query).begin &&
                    key < segment.Window(rows[C::kWarpRows - 1].query).end;
  return {.hides = true, .idle = wave::Ballot(sees) == 0};
}

template <class C>
class Warp {
 public:
  // REQUIRES: the block's queries have arrived.
  SW_WAVE_FN explicit Warp(const Shared<C>& shared) : queries_(shared.start.queries) {
#pragma unroll
    for (Totals& totals : totals_) totals = {.max = -INFINITY, .sum = 0};
  }

  // Takes in its share of the tile that starts at key `tile_key`. Calls `meanwhile` between the
  // products. With spoiled values the whole team must call it.
  template <class Meanwhile>
  SW_WAVE_FN void Attend(const Shared<C>& shared, typename Shared<C>::Stage& stage, int tile_key,
                         Hazards hazards, Meanwhile meanwhile) {
    const int key = tile_key + Team<C>::FirstKey();
    const bool scales_first = C::kFloat32 || shared.work.scales_first;
    Rates rates;
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      rates[slot] = (scales_first ? 1 : Factor(shared, slot)) * std::numbers::log2e_v<float>;
    }
    Scores<C> scores = MultiplyKeys<C>(queries_, stage.keys, Team<C>::FirstKey());
    meanwhile();
    if (scales_first) [[unlikely]] {
      scores.ForEach([&](float& score, int slot, int) { score *= Factor(shared, slot); });
      Adjust(shared, key, scores);
    }
    if (hazards.hides) Hide(shared, key, scores);
    RaiseMaxima(scores, rates);
    if (hazards.spoiled) [[unlikely]] {
      TakeOutNonFiniteValues<C>(scores, stage.values, sums_);
    }
    Weigh(scores, rates);
    MultiplyValues<C>(scores, stage.values, Team<C>::FirstKey(), sums_);
  }

  // Leaves its rows, if they are among the kOutputRows from `first_row` on.
  SW_WAVE_FN void Store(int first_row, Shared<C>& shared) {
    if (C::kOutputRows < C::kTileRows && (C::WarpRow() & -C::kOutputRows) != first_row) return;
    // Neighbouring dims are elements 0 and 1 of four, or with float8 values 0 and 2.
    constexpr int kNeighbour = C::kFloat8 ? 2 : 1;
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      Totals totals = totals_[slot];
      if (!C::kFloat32 && !shared.work.scales_first) totals.max *= Factor(shared, slot);
      totals.sum += ShuffleFloat(totals.sum, LaneIndex() ^ 1);
      totals.sum += ShuffleFloat(totals.sum, LaneIndex() ^ 2);
      if (C::WarpRow() + sums_.RowOf(slot) >= shared.work.rows) continue;
      const int row = C::WarpRow() - first_row + sums_.RowOf(slot);
      if (LaneIndex() % 4 == 0) shared.out.totals[C::WarpShare()][row] = totals;
#pragma unroll
      for (int i = 0; i < sums_.kElements; ++i) {
        if ((i & kNeighbour) != 0) continue;
        *reinterpret_cast<wave::Vector<float, 2>*>(
            &shared.out.sums[C::WarpShare()][row][DimOf<C>(i)]) = {
            {sums_.at(slot, i), sums_.at(slot, i | kNeighbour)}};
      }
    }
  }

 private:
  static constexpr int kSlots = Scores<C>::kSlots;
  using Rates = float[kSlots];  // From a score to a power of 2.

  // A row's `max` need only be near enough to its highest score that no weight passes 2^8. So most
  // steps do not rescale the sums.
  static constexpr float kSlack = C::kFloat32 ? 0 : 8;
  // The rounding of a larger max x rate would show in the weights.
  static constexpr float kMaxFusedOffset = 256;

  static SW_WAVE_FN float Factor(const Shared<C>& shared, int slot) {
    return C::kFloat8 ? shared.rows[C::WarpRow() + Scores<C>::RowOf(slot)].factor
                      : shared.segment.scale;
  }

  SW_WAVE_FN void RaiseMaxima(const Scores<C>& scores, const Rates& rates) {
    float maxima[kSlots];
    bool rose = false;
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      maxima[slot] = scores.at(slot, 0);
#pragma unroll
      for (int i = 1; i < scores.kElements; ++i) {
        maxima[slot] = fmaxf(maxima[slot], scores.at(slot, i));
      }
      rose |= (maxima[slot] - totals_[slot].max) * rates[slot] > kSlack;
    }
    if (wave::Ballot(rose) == 0) [[likely]] {
      return;
    }
    float shrinks[kSlots];
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      float max = fmaxf(maxima[slot], totals_[slot].max);
      max = fmaxf(max, ShuffleFloat(max, LaneIndex() ^ 1));
      max = fmaxf(max, ShuffleFloat(max, LaneIndex() ^ 2));
      const float drop = totals_[slot].max - BaseOf(max);
      shrinks[slot] = C::kFloat32 ? expf(drop) : Exp2(drop * rates[slot]);
      totals_[slot] = {.max = max, .sum = totals_[slot].sum * shrinks[slot]};
    }
    sums_.ForEach([&](float& sum, int slot, int) { sum *= shrinks[slot]; });
  }

  // Turns scores into weights, as a rule by one multiply-add and one power each.
  SW_WAVE_FN void Weigh(Scores<C>& scores, const Rates& rates) {
    float offsets[kSlots];
    bool far = false;
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      offsets[slot] = -BaseOf(totals_[slot].max) * rates[slot];
      far |= fabsf(offsets[slot]) > kMaxFusedOffset;
    }
    if (C::kFloat32 || wave::Ballot(far) != 0) [[unlikely]] {
      scores.ForEach([&](float& score, int slot, int) { score -= BaseOf(totals_[slot].max); });
#pragma unroll
      for (float& offset : offsets) offset = 0;
    }
    scores.ForEach([&](float& score, int slot, int) {
      score = C::kFloat32 ? expf(score) : Exp2(wave::MulAdd(score, rates[slot], offsets[slot]));
      totals_[slot].sum += score;
    });
  }

  Queries<C> queries_;
  Totals totals_[kSlots];  // The sums are of this lane's weights alone.
  Sums<C> sums_;
};

}  // namespace sidewarp::kernels::mma

#endif  // SIDEWARP_KERNELS_CUDA_MMA_WARP_H_
