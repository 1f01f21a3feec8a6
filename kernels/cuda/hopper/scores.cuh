// What happens to a tile of scores before the softmax. `warp_row` is the warp's first row within
// the tile of queries, and `first_key` is the tile's first key within the sequence.
#ifndef SIDEWARP_KERNELS_CUDA_HOPPER_SCORES_CUH_
#define SIDEWARP_KERNELS_CUDA_HOPPER_SCORES_CUH_

#include <cmath>

#include "kernels/cuda/hopper/block_memory.cuh"
#include "kernels/cuda/hopper/fragment.cuh"

namespace sidewarp::kernels::cuda::hopper {

// A bit for each of this thread's elements of a row, set if it lies before `column`.
template <int kKeys>
SW_DEVICE auto ElementsBefore(int column) {
  static_assert(Fragment<kKeys>::kRowElements < 64);
  const int distance = max(min(column, kKeys) - FirstColumn(), 0);
  return (uint64_t{1} << (distance / 8 * 2 + min(distance % 8, 2))) - 1;
}

// Hides the keys outside each row's window, and those past the sequence's end.
template <int kKeys>
SW_DEVICE void HideOutside(Fragment<kKeys>& scores, VisibleKeys visible, int warp_row,
                           int first_key) {
#pragma unroll
  for (int row = 0; row < kThreadRows; ++row) {
    const int query = warp_row + RowInWarp(row);
    const uint64_t shown = ElementsBefore<kKeys>(visible.End(query + 1) - first_key) &
                           ~ElementsBefore<kKeys>(visible.Begin(query) - first_key);
#pragma unroll
    for (int i = 0; i < scores.kRowElements; ++i) {
      const auto word = static_cast<uint32_t>(shown >> (i / 32 * 32));
      if ((word & (1U << (i % 32))) == 0) scores.at(row, i) = -INFINITY;
    }
  }
}

SW_DEVICE float MaskBias(uint8_t keep) { return keep != 0 ? 0 : -INFINITY; }
SW_DEVICE float MaskBias(float bias) { return bias; }
SW_DEVICE float MaskBias(__half bias) { return __half2float(bias); }
SW_DEVICE float MaskBias(__nv_bfloat16 bias) { return __bfloat162float(bias); }

// Rows and keys past the end read the last one instead. Their results are dropped later.
template <class Entry, int kKeys>
SW_DEVICE void ApplyMask(Fragment<kKeys>& scores, const Mask& mask, const Work& work, int warp_row,
                         int first_key) {
  const std::byte* entries[kThreadRows];
#pragma unroll
  for (int row = 0; row < kThreadRows; ++row) {
    const int query = work.first_query + min(warp_row + RowInWarp(row), work.queries - 1);
    entries[row] = mask.data + work.batch * mask.batch_stride + work.head * mask.head_stride +
                   query * mask.query_stride;
  }
  const int key_stride = mask.key_stride;
  const int last_key = Uniform(work.visible.count) - 1;
  const int thread_key = Opaque(first_key + FirstColumn());
  scores.ForEachBefore(last_key + 1 - first_key, [&](float& score, int row, int i) {
    const int64_t offset = int64_t{min(thread_key + ColumnStep(i), last_key)} * key_stride;
    const float bias = MaskBias(__ldg(reinterpret_cast<const Entry*>(entries[row] + offset)));
    score = bias == -INFINITY ? bias : score + bias;
  });
}

// Turns products into the scores of a request whose Scoring is `adjusted`.
template <int kKeys>
SW_DEVICE void Adjust(Fragment<kKeys>& scores, const Assignment& assignment, int warp_row,
                      int first_key) {
  const float factor = assignment.scoring.factor;
  scores.ForEach([&](float& score, int, int) { score *= factor; });
  if (const float cap = assignment.scoring.softcap; Uniform(cap != 0)) {
    scores.ForEachBefore(Uniform(assignment.work.visible.count) - first_key,
                         [&](float& score, int, int) { score = cap * tanhf(score); });
  }
  if (const float slope = assignment.alibi_slope; Uniform(slope != 0)) {
    const auto behind = static_cast<float>(assignment.work.position +
                                           (warp_row + RowInWarp(0) - first_key - FirstColumn()));
    scores.ForEach([&](float& score, int row, int i) {
      score -= slope * fabsf(behind + static_cast<float>(8 * row - ColumnStep(i)));
    });
  }
  const Mask& mask = assignment.request->mask;
  if (Uniform(mask.data == nullptr)) return;
  const auto dtype = static_cast<DType>(Uniform(static_cast<int>(mask.dtype)));
  if (dtype == DType::kBool) {
    ApplyMask<uint8_t>(scores, mask, assignment.work, warp_row, first_key);
  } else if (dtype == DType::kFloat32) {
    ApplyMask<float>(scores, mask, assignment.work, warp_row, first_key);
  } else if (dtype == DType::kFloat16) {
    ApplyMask<__half>(scores, mask, assignment.work, warp_row, first_key);
  } else {
    ApplyMask<__nv_bfloat16>(scores, mask, assignment.work, warp_row, first_key);
  }
}

}  // namespace sidewarp::kernels::cuda::hopper

#endif  // SIDEWARP_KERNELS_CUDA_HOPPER_SCORES_CUH_
