// Merges the warps' results, and then the splits', always in the same order. A thread takes four
// dims of a row at a time.
#ifndef SIDEWARP_KERNELS_CUDA_MMA_MERGE_H_
#define SIDEWARP_KERNELS_CUDA_MMA_MERGE_H_
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>

#include "kernels/cuda/mma/warp.h"

namespace sidewarp::kernels::mma {

// Attention over some of a row's keys, not yet divided.
struct Partial {
  SW_WAVE_FN void Add(float share, const Quad& other) {
#pragma unroll
    for (int i = 0; i < 4; ++i) sums.at[i] = wave::MulAdd(share, other.at[i], sums.at[i]);
  }

  Totals totals = {.max = -INFINITY, .sum = 0};
  Quad sums = {};
};

template <class C, int kCount>
SW_WAVE_FN Partial Merge(const Partial (&parts)[kCount]) {
  Partial merged;
#pragma unroll
  for (int i = 0; i < kCount; ++i)
    merged.totals.max = fmaxf(merged.totals.max, parts[i].totals.max);
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    const float share = Exp<C>(parts[i].totals.max - BaseOf(merged.totals.max));
    merged.totals.sum = wave::MulAdd(share, parts[i].totals.sum, merged.totals.sum);
    merged.Add(share, parts[i].sums);
  }
  return merged;
}

template <class C>
SW_WAVE_FN Partial MergeWarps(const typename Shared<C>::Outputs& out, int row, int dim) {
  Partial parts[C::kShares];
#pragma unroll
  for (int i = 0; i < C::kShares; ++i) {
    parts[i] = {out.totals[i][row], *reinterpret_cast<const Quad*>(&out.sums[i][row][dim])};
  }
  return C::kShares == 1 ? parts[0] : Merge<C>(parts);
}

// The partial results of one item's splits: in the Scratch, or each in its block of a cluster.
template <class C>
class SplitResults {
 public:
  SW_WAVE_FN SplitResults(Shared<C>& shared, Scratch& scratch, bool clustered)
      : clustered_(clustered),
        splits_(shared.segment.splits.value),
        row_quads_(PartialRowFloats(shared.segment.value_dim) / 4) {
    const Segment& segment = shared.segment;
    if (clustered) {
      quads_ = shared.out.partials;
    } else {
      split_quads_ =
          std::min(segment.queries * segment.group.value, int{C::kTileRows}) * row_quads_;
      quads_ = reinterpret_cast<Quad*>(scratch.partials + segment.first_partial) +
               ptrdiff_t{shared.work.item} * splits_ * split_quads_;
    }
  }

  SW_WAVE_FN void Store(int split, int row, int dim, const Partial& partial) const {
    Quad* to = quads_ + (split * split_quads_ + row * row_quads_);
    to[dim / 4] = partial.sums;
    if (dim == 0) to[row_quads_ - 1] = {{partial.totals.max, partial.totals.sum}};
  }

  // The whole warp calls it, each half for one row. A lane weighs one split for all of its half.
  SW_WAVE_FN Partial MergeAll(int row, int dim) const {
    constexpr int kLanes = 16;
    const int lane = LaneIndex();
    const Quad* first_split = quads_ + ptrdiff_t{row} * row_quads_;
    Partial merged;
#pragma unroll 1
    for (int first = 0; first < splits_; first += kLanes) {
      const int left = splits_ - first;
      Quad totals = {{-INFINITY, 0}};
      Quad sums[kLanes];
      const auto load = [&](auto of_split) {
        if (lane % kLanes < left) {
          totals = LoadCoherent(of_split(first_split + row_quads_ - 1, first + lane % kLanes));
        }
#pragma unroll
        for (int i = 0; i < kLanes; ++i) {
          sums[i] = i < left ? LoadCoherent(of_split(first_split + dim / 4, first + i)) : Quad{};
        }
      };
      if (clustered_) {
        load([](const Quad* own, int split) { return InClusterBlock(own, split); });
      } else {
        load([&](const Quad* in_first, int split) {
          return in_first + ptrdiff_t{split} * split_quads_;
        });
      }

      float max = fmaxf(merged.totals.max, totals.at[0]);
#pragma unroll
      for (int step = 1; step < kLanes; step *= 2) max = fmaxf(max, ShuffleFloat(max, lane ^ step));
      const float kept = Exp<C>(merged.totals.max - BaseOf(max));
      const float own_share = Exp<C>(totals.at[0] - BaseOf(max));
      merged.totals = {max, wave::MulAdd(own_share, totals.at[1], kept * merged.totals.sum)};
#pragma unroll
      for (float& sum : merged.sums.at) sum *= kept;
#pragma unroll
      for (int i = 0; i < kLanes; ++i) {
        merged.Add(ShuffleFloat(own_share, (lane & kLanes) + i), sums[i]);
      }
    }
#pragma unroll
    for (int step = 1; step < kLanes; step *= 2) {
      merged.totals.sum += ShuffleFloat(merged.totals.sum, lane ^ step);
    }
    return merged;
  }

 private:
  bool clustered_;
  int splits_;
  int row_quads_;
  int split_quads_ = 0;
  Quad* quads_;
};

// Whether this block is the last of its item's splits to have left its results in the Scratch.
template <class C>
SW_WAVE_FN bool IsLastSplit(Shared<C>& shared, Scratch& scratch) {
  const Segment& segment = shared.segment;
  wave::BlockBarrier();
  bool last = false;
  if (ThreadIndex() == 0) {
    // Between the barriers, one thread's count orders the whole block's accesses.
    uint32_t& counter = scratch.counters[segment.first_counter + shared.work.item];
    last = ReleaseAndCount(&counter) + 1 == static_cast<uint32_t>(segment.splits.value);
    if (last) counter = 0;
  }
  return AnyInBlock(last);
}

}  // namespace sidewarp::kernels::mma

#endif  // SIDEWARP_KERNELS_CUDA_MMA_MERGE_H_
