// Divides a row's sums and writes it, or leaves it for the kernel that merges splits.
#ifndef SIDEWARP_KERNELS_HIP_ATTENTION_OUTPUT_H_
#define SIDEWARP_KERNELS_HIP_ATTENTION_OUTPUT_H_
#include <numbers>

#include "kernels/hip/attention/scores.h"

namespace sidewarp::kernels::hip {

// A row's highest score, and the sum of its weights relative to that.
struct Totals {
  float max = kHidden;
  float sum = 0;
};

// The weight of `score` beside `max`. Until a row has seen a key, all its weights are 0.
SW_WAVE_FN float BaseOf(float max) { return max == kHidden ? 0 : max; }
SW_WAVE_FN float WeightOf(float score, float max) { return Exp2((score - BaseOf(max)) * kLog2E); }

template <DType kType>
class RowWriter {
 public:
  // One of a row's writers must be told that it is the `first`, and then writes lse.
  SW_WAVE_FN RowWriter(const Work& work, int row_in_tile, Totals totals, bool first)
      : request_(work.request), factor_(work.segment.value_scale) {
    const Row row = work.RowAt(row_in_tile);
    if (request_.sinks != nullptr) {
      const float sink = wave::LoadReadOnly(request_.sinks + row.head);
      const float max = __builtin_fmaxf(totals.max, sink);
      const float share = WeightOf(totals.max, max);
      totals = {max, wave::MulAdd(totals.sum, share, WeightOf(sink, max))};
      factor_ *= share;
    }
    if (first && request_.lse.data != nullptr) {
      StoreGlobal(work.In(request_.lse, row),
                  wave::MulAdd(Log2(totals.sum), std::numbers::ln2_v<float>, totals.max));
    }
    sum_ = totals.sum == 0 ? 1 : totals.sum;
    to_ = work.In(request_.out, row);
  }

  // Of the dims from `dim` on, of which the row has `left`.
  template <int kCount>
  SW_WAVE_FN void Write(int dim, int left, const float (&sums)[kCount]) const {
    float values[kCount];
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      // Only float32 would notice one more rounding.
      values[i] = kType == DType::kFloat32 ? sums[i] * factor_ / sum_ : sums[i] * (factor_ / sum_);
    }
    StoreSome(to_ + dim * SizeOf(kType), left, Narrow<kType>(values, request_.round_mode));
  }

 private:
  const Request& request_;
  std::byte* to_;
  float factor_;
  float sum_;
};

SW_WAVE_FN size_t TotalsOffset(const Request& request) {
  return PartialRowFloats(request.value_dim) * sizeof(float) - sizeof(Totals);
}

template <DType kType>
SW_WAVE_FN void MergeDims(const Arguments& arguments, const Work& work, int row, int dim) {
  const auto totals_of = [&](int split) {
    return LoadGlobal<Totals>(work.Partial(arguments, split, row) + TotalsOffset(work.request));
  };
  Totals totals;
#pragma unroll 4
  for (int split = 0; split < work.segment.splits; ++split) {
    totals.max = __builtin_fmaxf(totals.max, totals_of(split).max);
  }
  float sums[4] = {};
#pragma unroll 4
  for (int split = 0; split < work.segment.splits; ++split) {
    const Totals part = totals_of(split);
    const auto quad =
        LoadGlobal<wave::Quad>(work.Partial(arguments, split, row) + dim * sizeof(float));
    const float share = WeightOf(part.max, totals.max);
    totals.sum = wave::MulAdd(share, part.sum, totals.sum);
#pragma unroll
    for (int i = 0; i < 4; ++i) sums[i] = wave::MulAdd(share, quad.at[i], sums[i]);
  }
  RowWriter<kType>(work, row, totals, dim == 0).Write(dim, work.request.value_dim - dim, sums);
}

// A kernel with a block for each unit of the split items. Those of an item share out its rows, and
// add up each in the order of the splits.
SW_WAVE_FN void MergeSplits(const Arguments& arguments) {
  const Work work = FindWork(arguments, wave::BlockIndex());
  const int quads = (work.request.value_dim + 3) / 4;
  for (int i = work.split * kBlockThreads + wave::ThreadIndex(); i < work.rows * quads;
       i += work.segment.splits * kBlockThreads) {
    const int row = i / quads, dim = i % quads * 4;
    if (work.request.out_dtype == DType::kFloat32) {
      MergeDims<DType::kFloat32>(arguments, work, row, dim);
    } else if (work.request.out_dtype == DType::kFloat16) {
      MergeDims<DType::kFloat16>(arguments, work, row, dim);
    } else {
      MergeDims<DType::kBFloat16>(arguments, work, row, dim);
    }
  }
}

}  // namespace sidewarp::kernels::hip

#endif  // SIDEWARP_KERNELS_HIP_ATTENTION_OUTPUT_H_
