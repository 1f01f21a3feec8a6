// Brings a block's results together, and writes its rows.
#ifndef SIDEWARP_KERNELS_CUDA_MMA_OUTPUT_H_
#define SIDEWARP_KERNELS_CUDA_MMA_OUTPUT_H_
#include <algorithm>
#include <cmath>
#include <cstdint>

#include "kernels/cuda/mma/merge.h"

namespace sidewarp::kernels::mma {

// Counts the sink in, and writes the lse if `leads`, which one thread of a row does.
template <class C>
SW_WAVE_FN Destination FinishRow(const Shared<C>& shared, int row, Totals totals, bool leads) {
  const Segment& segment = shared.segment;
  const int query = segment.first_query + shared.rows[row].query;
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
