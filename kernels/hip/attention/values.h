// Values as an operand. They come from memory as they lie there, and are transposed in registers.
#ifndef SIDEWARP_KERNELS_HIP_ATTENTION_VALUES_H_
#define SIDEWARP_KERNELS_HIP_ATTENTION_VALUES_H_

#include "kernels/hip/attention/elements.h"
#include "kernels/hip/tiles/register_tile.h"

namespace sidewarp::kernels::hip {

// Of 16 keys. A lane has the four keys of its quarter, and kLaneDims dims from line * kLaneDims on.
template <DType kType, int kDim>
struct Values {
  static constexpr int kLaneDims = kDim / kMfmaSide;

  // `load(key, dim)` gives the Elements that start there.
  template <class Load>
  SW_WAVE_FN static Values From(Load load) {
    const Place place = OwnPlace();
    Values values;
#pragma unroll
    for (int i = 0; i < 4; ++i)
      values.keys[i] = load(4 * place.quarter + i, place.line * kLaneDims);
    return values;
  }

  // Dims by keys. Row i of it is dim i * kLaneDims + `which`.
  SW_WAVE_FN Fragment<kType> Transposed(int which) const {
    const auto word = [&](int key) { return keys[key].words[which * keys[0].kBits / 32]; };
    if constexpr (kType == DType::kFloat32) {
      return {{word(0), word(1), word(2), word(3)}};
    } else {
      const uint32_t halves = which % 2 == 0 ? kLowHalves : kHighHalves;
      return {{PermuteBytes(word(1), word(0), halves), PermuteBytes(word(3), word(2), halves)}};
    }
  }

  // Whether the wave has only finite ones.
  SW_WAVE_FN bool AllFinite() const {
    uint32_t seen = 0;
#pragma unroll
    for (const auto& key : keys) {
#pragma unroll
      for (const uint32_t word : key.words) seen |= NonFinite(word);
    }
    return wave::Ballot(seen != 0) == 0;
  }

  // Like Transposed, with 2 for a NaN or an infinity of this sign, and 0 for anything else.
  SW_WAVE_FN Fragment<kType> Marks(int which, bool negative) const {
    Fragment<kType> marks = Transposed(which);
#pragma unroll
    for (uint32_t& word : marks.words) {
      const uint32_t has_fraction = (word & (kExponentOnes - kLowest)) + (kSigns - kLowest);
      word = (NonFinite(word) & (has_fraction | (word ^ (negative ? 0 : kSigns)))) >> 1;
    }
    return marks;
  }

  // Returns whether the wave had any.
  SW_WAVE_FN bool ClearNonFinite() {
    const bool any = !AllFinite();
#pragma unroll
    for (auto& key : keys) {
#pragma unroll
      for (uint32_t& word : key.words) word &= ~(NonFinite(word) - (NonFinite(word) >> kSignBit));
    }
    return any;
  }

  Elements<kType, kLaneDims> keys[4];

 private:
  // These have one bit in each element of a word.
  static constexpr int kSignBit = Fragment<kType>::kBits - 1;
  static constexpr uint32_t kLowest = kType == DType::kFloat32 ? 1 : 0x00010001;
  static constexpr uint32_t kSigns = kLowest << kSignBit;
  static constexpr uint32_t kExponentOnes = kSigns >> (kType == DType::kFloat16 ? 5 : 8);

  // In the place of the sign, which an exponent of all ones overflows into.
  SW_WAVE_FN static uint32_t NonFinite(uint32_t word) {
    return ((word & (kSigns - kExponentOnes)) + kExponentOnes) & kSigns;
  }
};

}  // namespace sidewarp::kernels::hip

#endif  // SIDEWARP_KERNELS_HIP_ATTENTION_VALUES_H_
