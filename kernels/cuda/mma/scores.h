// What the options do to a step's scores. `first_key` is the step's first key in the sequence.
#ifndef SIDEWARP_KERNELS_CUDA_MMA_SCORES_H_
#define SIDEWARP_KERNELS_CUDA_MMA_SCORES_H_
#include <algorithm>
#include <cfloat>
#include <cmath>
#include <cstdint>

#include "kernels/cuda/mma/fragments.h"

namespace sidewarp::kernels::mma {

// -inf hides.
SW_WAVE_FN float ReadMask(const std::byte* entry, DType dtype) {
  if (dtype == DType::kBool) return As<uint8_t>(entry) != 0 ? 0 : -INFINITY;
  if (dtype == DType::kFloat32) return As<float>(entry);
  return UnpackPair(As<uint16_t>(entry), dtype).at[0];
}

// Softcap, ALiBi and the mask, for one of the lane's rows.
template <class C>
SW_WAVE_FN void AdjustRow(const Shared<C>& shared, int row, int first_key,
                          float (&scores)[Scores<C>::kElements]) {
  constexpr int kElements = Scores<C>::kElements;
  const Segment& segment = shared.segment;
  const int query = shared.rows[row].query;
  if (const float cap = segment.softcap; cap != 0) {
    const float inverse = fminf(1 / cap, FLT_MAX);
#pragma unroll
    for (int i = 0; i < kElements; ++i) scores[i] = cap * tanhf(scores[i] * inverse);
  }
  if (const float slope = shared.rows[row].alibi_slope; slope != 0) {
    const auto behind = static_cast<float>(segment.position + (query - first_key));
#pragma unroll
    for (int i = 0; i < kElements; ++i) {
      scores[i] -= slope * fabsf(behind - static_cast<float>(Scores<C>::ColumnOf(i)));
    }
  }
  if (segment.mask.data != nullptr) {
    const std::byte* entries = segment.mask.At(shared.work.sequence, query, shared.Head(row));
#pragma unroll
    for (int i = 0; i < kElements; ++i) {
      // Keys past the end read the last one's entry, and are hidden later.
      const int key = std::min(first_key + Scores<C>::ColumnOf(i), segment.keys - 1);
      const float bias = ReadMask(entries + key * segment.mask_key_stride, segment.mask_dtype);
      scores[i] = bias == -INFINITY ? bias : scores[i] + bias;
    }
  }
}

// The rows rotate through slot 0, so that the code exists once and still needs no indexed register.
template <class C>
SW_WAVE_FN void Adjust(const Shared<C>& shared, int first_key, Scores<C>& scores) {
#pragma unroll 1
  for (int turn = 0; turn < scores.kSlots; ++turn) {
    float row[Scores<C>::kElements];
#pragma unroll
    for (int i = 0; i < scores.kElements; ++i) row[i] = scores.at(0, i);
    AdjustRow(shared, C::WarpRow() + scores.RowOf(turn), first_key, row);
    scores.ForEach([&](float& score, int slot, int i) {
      score = slot + 1 < scores.kSlots ? scores.at((slot + 1) % scores.kSlots, i) : row[i];
    });
  }
}

// Hides the keys outside each row's window, and those past the sequence's end.
template <class C>
SW_WAVE_FN void Hide(const Shared<C>& shared, int first_key, Scores<C>& scores) {
#pragma unroll
  for (int slot = 0; slot < scores.kSlots; ++slot) {
    const KeyRange window =
        shared.segment.Window(shared.rows[C::WarpRow() + scores.RowOf(slot)].query);
    const int begin = window.begin - (first_key + scores.ColumnOf(0));
    const int end = window.end - (first_key + scores.ColumnOf(0));
#pragma unroll
    for (int i = 0; i < scores.kElements; ++i) {
      const int column = scores.ColumnOf(i, 0);
      if (column < begin || column >= end) scores.at(slot, i) = -INFINITY;
    }
  }
}

}  // namespace sidewarp::kernels::mma

#endif  // SIDEWARP_KERNELS_CUDA_MMA_SCORES_H_
