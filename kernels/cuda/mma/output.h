// Merges the warps' results, and then the splits', always in the same order, and writes the rows.
// A thread takes four dims of a row at a time.
#ifndef SIDEWARP_KERNELS_CUDA_MMA_OUTPUT_H_
#define SIDEWARP_KERNELS_CUDA_MMA_OUTPUT_H_
#include <algorithm>
#include <cmath>
#include <cstdint>

#include "kernels/cuda/mma/warp.h"

namespace sidewarp::kernels::mma {

// Attention over some of a row's keys, not yet divided.
struct Partial {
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
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      merged.sums.at[j] = wave::MulAdd(share, parts[i].sums.at[j], merged.sums.at[j]);
    }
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

// The partial results of one item's splits, in the Scratch.
template <class C>
class SplitResults {
 public:
  SW_WAVE_FN SplitResults(const Segment& segment, const Work& work, Scratch& scratch)
      : splits_(segment.splits.value),
        row_quads_(PartialRowFloats(segment.value_dim) / 4),
        split_quads_(std::min(segment.queries * segment.group.value, int{C::kTileRows}) *
                     row_quads_),
        quads_(reinterpret_cast<Quad*>(scratch.partials + segment.first_partial) +
               ptrdiff_t{work.item} * splits_ * split_quads_) {}

  SW_WAVE_FN void Store(int split, int row, int dim, const Partial& partial) const {
    Quad* to = quads_ + (split * split_quads_ + row * row_quads_);
    to[dim / 4] = partial.sums;
    if (dim == 0) to[row_quads_ - 1] = {{partial.totals.max, partial.totals.sum}};
  }

  SW_WAVE_FN Partial MergeAll(int row, int dim) const {
    constexpr int kInFlight = 8;
    Partial merged;
#pragma unroll 1
    for (int first = 0; first < splits_; first += kInFlight) {
      Partial parts[kInFlight + 1] = {merged};
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        // Loading the last split again costs less than a branch between the loads.
        const int split = std::min(first + i, splits_ - 1);
        const Quad* from = quads_ + (split * split_quads_ + row * row_quads_);
        const Quad totals = LoadCoherent(from + row_quads_ - 1);
        const Partial part = {{totals.at[0], totals.at[1]}, LoadCoherent(from + dim / 4)};
        if (first + i < splits_) parts[i + 1] = part;
      }
      merged = Merge<C>(parts);
    }
    return merged;
  }

 private:
  int splits_;
  int row_quads_;
  int split_quads_;
  Quad* quads_;
};

template <class C>
SW_WAVE_FN void WriteDims(const Shared<C>& shared, int row, int dim, Partial result) {
  const Segment& segment = shared.segment;
  if (segment.sinks != nullptr) {
    const Partial parts[] = {result, {.totals = {.max = shared.rows[row].sink, .sum = 1}}};
    result = Merge<C>(parts);
  }
  const int query = shared.rows[row].query;
  const int head = shared.Head(row);
  if (dim == 0 && segment.lse.data != nullptr) {
    As<float>(segment.lse.At(shared.work.sequence, query, head)) =
        result.totals.max + logf(result.totals.sum);
  }

  const float sum = result.totals.sum == 0 ? 1 : result.totals.sum;
  const float factor = segment.value_scale / sum;
  const float* sums = result.sums.at;
  const int dims = segment.value_dim - dim;
  std::byte* to = segment.out.At(shared.work.sequence, query, head) + dim * C::kOperandBytes;
  if constexpr (C::kFloat32) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (i < dims) (&As<float>(to))[i] = sums[i] / sum;
    }
  } else {
    const DType dtype = C::kFloat8 ? segment.out_dtype : C::kStored;
    const WordPair pairs = {
        {RoundPair(sums[0] * factor, sums[1] * factor, dtype, segment.round_mode),
         RoundPair(sums[2] * factor, sums[3] * factor, dtype, segment.round_mode)}};
    if (dims >= 4 && reinterpret_cast<uintptr_t>(to) % sizeof pairs == 0) {
      As<WordPair>(to) = pairs;
      return;
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (i < dims) (&As<uint16_t>(to))[i] = static_cast<uint16_t>(pairs.at[i / 2] >> (i % 2 * 16));
    }
  }
}

// Returns false if it has left them to another split.
// REQUIRES: all warps have stored their results, and the block has met since.
template <class C>
SW_WAVE_FN bool WriteRows(Shared<C>& shared, Scratch& scratch) {
  const Segment& segment = shared.segment;
  const Work& work = shared.work;
  const auto for_each_quad = [&](auto visit) {
    const int dim = ThreadIndex() * 4 % C::kDim;
    constexpr int kRowsAtOnce = std::max(C::kThreads * 4 / C::kDim, 1);
#pragma unroll 1
    for (int row = ThreadIndex() * 4 / C::kDim; row < work.rows; row += kRowsAtOnce) {
#pragma unroll 1
      for (int d = dim; d < segment.value_dim; d += C::kThreads * 4) visit(row, d);
    }
  };

  const SplitResults<C> splits(segment, work, scratch);
  const bool is_split = segment.splits.value > 1;
  if (is_split) {
    for_each_quad([&](int row, int dim) {
      splits.Store(work.split, row, dim, MergeWarps<C>(shared.out, row, dim));
    });
    wave::BlockBarrier();
    if (ThreadIndex() == 0) {
      // Between the barriers, one thread's count orders the whole block's accesses.
      uint32_t& counter = scratch.counters[segment.first_counter + work.item];
      shared.merges = ReleaseAndCount(&counter) + 1 == static_cast<uint32_t>(segment.splits.value);
      if (shared.merges) counter = 0;
    }
    wave::BlockBarrier();
    if (!shared.merges) return false;
  }
  for_each_quad([&](int row, int dim) {
    WriteDims(shared, row, dim,
              is_split ? splits.MergeAll(row, dim) : MergeWarps<C>(shared.out, row, dim));
  });
  return true;
}

}  // namespace sidewarp::kernels::mma

#endif  // SIDEWARP_KERNELS_CUDA_MMA_OUTPUT_H_
