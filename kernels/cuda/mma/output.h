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
    const Quad* first_split = quads_ + row * row_quads_;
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
        load([&](const Quad* in_first, int split) { return in_first + split * split_quads_; });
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

// Counts the sink in, and writes the lse if `leads`, which one thread of a row does.
template <class C>
SW_WAVE_FN Destination FinishRow(const Shared<C>& shared, int row, Totals totals, bool leads) {
  const Segment& segment = shared.segment;
  const int query = shared.rows[row].query;
  const int head = shared.Head(row);
  std::byte* const out = segment.out.At(shared.work.sequence, query, head);
  float factor = segment.value_scale;
  if (segment.sinks != nullptr || segment.lse.data != nullptr) [[unlikely]] {
    if (segment.sinks != nullptr) {
      const Partial parts[] = {{totals, {{1}}}, {{.max = shared.rows[row].sink, .sum = 1}}};
      const Partial merged = Merge<C>(parts);
      totals = merged.totals;
      factor *= merged.sums.at[0];
    }
    if (leads && segment.lse.data != nullptr) {
      As<float>(segment.lse.At(shared.work.sequence, query, head)) = totals.max + logf(totals.sum);
    }
  }
  const float sum = totals.sum == 0 ? 1 : totals.sum;
  return {.row = out, .factor = C::kFloat32 ? factor : factor / sum, .divisor = sum};
}

// Writes four dims of a row at a time.
template <class C>
class QuadWriter {
 public:
  SW_WAVE_FN explicit QuadWriter(const Segment& segment)
      : dims_(segment.value_dim),
        dtype_(C::kFloat8 ? segment.out_dtype : C::kStored),
        mode_(segment.round_mode),
        usual_(!C::kFloat32 && mode_ == RoundMode::kNearestEven && dims_ % 4 == 0 &&
               segment.out.IsAligned(sizeof(WordPair))) {}

  // Whether WriteUsual will do.
  SW_WAVE_FN bool usual() const { return usual_; }

  SW_WAVE_FN void WriteUsual(const Destination& to, int dim, const Quad& sums) const {
    StoreGlobal(to.row + dim * C::kOperandBytes,
                {{PackPair(sums.at[0] * to.factor, sums.at[1] * to.factor, dtype_),
                  PackPair(sums.at[2] * to.factor, sums.at[3] * to.factor, dtype_)}});
  }

  SW_WAVE_FN void Write(const Destination& to, int dim, const Quad& sums) const {
    if (usual_) [[likely]] {
      return WriteUsual(to, dim, sums);
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (dim + i >= dims_) return;
      std::byte* element = to.row + (dim + i) * C::kOperandBytes;
      if constexpr (C::kFloat32) {
        As<float>(element) = sums.at[i] * to.factor / to.divisor;
      } else {
        As<uint16_t>(element) = Round(sums.at[i] * to.factor, dtype_, mode_);
      }
    }
  }

 private:
  int dims_;
  DType dtype_;
  RoundMode mode_;
  bool usual_;
};

// The block shares out the quads of every `step`th row of [begin, end). Whole warps call `visit`;
// the lanes that are left over get a quad that is not `theirs`.
template <class C, int kUnroll = 1, class Visit>
SW_WAVE_FN void ForEachQuad(int begin, int end, int step, int dims, Visit visit) {
  constexpr int kRowThreads = std::min(C::kDim / 4, C::kThreads);
  const auto thread = static_cast<unsigned>(ThreadIndex());
  const int warp_row = begin + static_cast<int>(thread / 32 * 32 / kRowThreads) * step;
  const int down = static_cast<int>(thread % 32 / kRowThreads) * step;
#pragma unroll 1
  for (int first_dim = 0; first_dim < C::kDim; first_dim += kRowThreads * 4) {
    const int dim = first_dim + static_cast<int>(thread % kRowThreads) * 4;
#pragma unroll kUnroll
    for (int row = warp_row; row < end; row += C::kThreads / kRowThreads * step) {
      visit(row + down < end ? row + down : row, dim < dims ? dim : 0,
            row + down < end && dim < dims);
    }
  }
}

// A prompt has so many quads that each must take few instructions.
template <class C>
SW_WAVE_FN void WriteManyRows(const QuadWriter<C>& writer, Shared<C>& shared, int first_row,
                              int rows) {
  auto& out = shared.out;
  if (const int row = ThreadIndex(); row < rows) {
    out.destinations[row] = FinishRow(shared, first_row + row, out.totals[0][row], true);
  }
  wave::BlockBarrier();
  const int dims = shared.segment.value_dim;
  if (writer.usual()) {
    ForEachQuad<C, 8>(0, rows, 1, dims, [&](int row, int dim, bool theirs) {
      const Destination to = out.destinations[row];
      const Quad sums = MergeWarps<C>(out, row, dim).sums;
      if (theirs) writer.WriteUsual(to, dim, sums);
    });
  } else {
    ForEachQuad<C>(0, rows, 1, dims, [&](int row, int dim, bool theirs) {
      if (theirs) writer.Write(out.destinations[row], dim, MergeWarps<C>(out, row, dim).sums);
    });
  }
}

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

// Returns false if it has left its rows to another split. The blocks of a cluster share them out.
// REQUIRES: no copy to shared memory is under way.
template <class C>
SW_WAVE_FN bool WriteRows(Warp<C>& warp, Shared<C>& shared, Scratch& scratch, bool clustered) {
  const Work& work = shared.work;
  const int dims = shared.segment.value_dim;
  const bool is_split = shared.segment.splits.value > 1;
  const SplitResults<C> splits(shared, scratch, clustered);
  const QuadWriter<C> writer(shared.segment);
  const int first = clustered ? work.split : 0;
  const int step = clustered ? shared.segment.splits.value : 1;
#pragma unroll 1
  for (int first_row = 0; first_row < C::kTileRows; first_row += C::kOutputRows) {
    const int rows = std::min(work.rows - first_row, int{C::kOutputRows});
    wave::BlockBarrier();
    warp.Store(first_row, shared);
    wave::BlockBarrier();
    if (is_split) {
      ForEachQuad<C>(0, rows, 1, dims, [&](int row, int dim, bool theirs) {
        const Partial partial = MergeWarps<C>(shared.out, row, dim);
        if (theirs) splits.Store(work.split, first_row + row, dim, partial);
      });
    } else if constexpr (C::kTall) {
      WriteManyRows(writer, shared, first_row, rows);
    }
  }
  if (C::kTall && !is_split) return true;

  if (clustered) {
    ClusterBarrier();
  } else if (is_split && !IsLastSplit(shared, scratch)) {
    return false;
  }
  ForEachQuad<C>(first, work.rows, step, dims, [&](int row, int dim, bool theirs) {
    const Partial result =
        C::kTall || is_split ? splits.MergeAll(row, dim) : MergeWarps<C>(shared.out, row, dim);
    if (theirs) writer.Write(FinishRow(shared, row, result.totals, dim == 0), dim, result.sums);
  });
  return true;
}

}  // namespace sidewarp::kernels::mma

#endif  // SIDEWARP_KERNELS_CUDA_MMA_OUTPUT_H_
