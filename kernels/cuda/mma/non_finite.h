// A weight of 0 does not hide an infinity or a NaN. So where a step hides anything, they are taken
// out of its values, and added by hand to the rows that see them.
#ifndef SIDEWARP_KERNELS_CUDA_MMA_NON_FINITE_H_
#define SIDEWARP_KERNELS_CUDA_MMA_NON_FINITE_H_
#include <cmath>
#include <cstdint>

#include "kernels/cuda/mma/fragments.h"

namespace sidewarp::kernels::mma {

// The sign bits of the elements of `word` that are not finite.
template <DType kType>
SW_WAVE_FN uint32_t NonFinite(uint32_t word) {
  if (kType == DType::kFloat32) return ((word & 0x7F800000) + 0x00800000) & 0x80000000;
  if (kType == DType::kFloat16) return ((word & 0x7C007C00) + 0x04000400) & 0x80008000;
  if (kType == DType::kBFloat16) return ((word & 0x7F807F80) + 0x00800080) & 0x80008000;
  return ((word & 0x7F7F7F7F) + 0x01010101) & 0x80808080;
}

// The team shares out the pieces of its values.
template <class C, int kUnroll, class Visit>
SW_WAVE_FN void ForEachValuePiece(typename Shared<C>::KeyTile& values, Visit visit) {
  Words* pieces = &As<Words>(values.bytes + Team<C>::FirstKey() * values.kRowBytes);
#pragma unroll kUnroll
  for (int i = 0; i < C::kStepKeys * values.kPieces; i += Team<C>::kThreads) {
    visit(pieces[i + Team<C>::Member()]);
  }
}

// The whole team calls this, and gets one answer.
template <class C>
SW_WAVE_FN bool HasNonFiniteValues(typename Shared<C>::KeyTile& values) {
  uint32_t found = 0;
  ForEachValuePiece<C, 2>(values, [&](Words piece) {
#pragma unroll
    for (const uint32_t word : piece.at) found |= NonFinite<C::kStored>(word);
  });
  return Team<C>::Any(found != 0);
}

// The whole team calls this. Hidden scores are -inf.
template <class C>
SW_WAVE_FN void TakeOutNonFiniteValues(Scores<C>& scores, typename Shared<C>::KeyTile& values,
                                       Sums<C>& sums) {
  constexpr int kSlots = Scores<C>::kSlots;
  static_assert(kSlots * Scores<C>::kElements <= 64);
  uint64_t shown = 0;
  scores.ForEach([&](float score, int slot, int element) {
    if (score != -INFINITY) shown |= uint64_t{1} << (element * kSlots + slot);
  });
#pragma unroll 1
  for (int i = 0; i < C::kStepKeys; ++i) {
    const int owner = (LaneIndex() & ~3) + i % 4;
    const uint32_t sees = Shuffle(static_cast<uint32_t>(shown >> (i / 4 * kSlots)), owner);
    const int key = Team<C>::FirstKey() + Scores<C>::ColumnOf(i / 4, owner);
    // A lane's dims repeat every two pieces.
    constexpr int kPeriod = 2 * kPieceBytes / C::kStoredBytes / 4;
    int offsets[kPeriod];
#pragma unroll
    for (int j = 0; j < kPeriod; ++j) {
      const int byte = DimOf<C>(j) * C::kStoredBytes;
      offsets[j] = values.Offset(key, byte / kPieceBytes) + byte % kPieceBytes;
    }
#pragma unroll
    for (int j = 0; j < sums.kElements; ++j) {
      const float value =
          ReadFloat(values.Moved(offsets[j % kPeriod], 0, j / kPeriod * 2), C::kStored);
      const float spoiler = std::isfinite(value) ? -0.0F : value;  // Adding -0 changes no bit.
#pragma unroll
      for (int slot = 0; slot < kSlots; ++slot) {
        if ((sees >> slot & 1) != 0) sums.at(slot, j) += spoiler;
      }
    }
  }

  Team<C>::Barrier();
  ForEachValuePiece<C, 1>(values, [](Words& piece) {
    constexpr int kBits = 8 * C::kStoredBytes;
#pragma unroll
    for (uint32_t& word : piece.at) {
      word &= ~((NonFinite<C::kStored>(word) >> (kBits - 1)) * (~0U >> (32 - kBits)));
    }
  });
  Team<C>::Barrier();
}

}  // namespace sidewarp::kernels::mma

#endif  // SIDEWARP_KERNELS_CUDA_MMA_NON_FINITE_H_
