// Loads, stores and converts a few neighbouring elements of a row.
#ifndef SIDEWARP_KERNELS_HIP_ATTENTION_ELEMENTS_H_
#define SIDEWARP_KERNELS_HIP_ATTENTION_ELEMENTS_H_
#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "kernels/hip/primitives.h"
#include "sidewarp/narrow_float.h"

namespace sidewarp::kernels::hip {

// For PermuteBytes: the first, or the second, 16-bit halves of two words.
inline constexpr uint32_t kLowHalves = 0x05040100;
inline constexpr uint32_t kHighHalves = 0x07060302;

SW_WAVE_FN uint32_t BitsOf(float value) { return std::bit_cast<uint32_t>(value); }

template <int kBits>
using Unsigned =
    std::conditional_t<kBits == 8, uint8_t, std::conditional_t<kBits == 16, uint16_t, uint32_t>>;

// What one instruction moves of them.
template <class Run>
using Chunk = wave::Vector<uint32_t, std::min(Run::kWords, 4)>;

template <class Run>
SW_WAVE_FN Run LoadAll(const std::byte* from) {
  constexpr int kChunkWords = sizeof(Chunk<Run>) / 4;
  Run run;
#pragma unroll
  for (int first = 0; first < Run::kWords; first += kChunkWords) {
    const auto chunk = LoadGlobal<Chunk<Run>>(from + sizeof(uint32_t) * first);
#pragma unroll
    for (int i = 0; i < kChunkWords; ++i) run.words[first + i] = chunk.at[i];
  }
  return run;
}

template <class Run>
SW_WAVE_FN void StoreAll(std::byte* to, const Run& run) {
  constexpr int kChunkWords = sizeof(Chunk<Run>) / 4;
#pragma unroll
  for (int first = 0; first < Run::kWords; first += kChunkWords) {
    Chunk<Run> chunk;
#pragma unroll
    for (int i = 0; i < kChunkWords; ++i) chunk.at[i] = run.words[first + i];
    StoreGlobal(to + sizeof(uint32_t) * first, chunk);
  }
}

// For a row that has only `left` elements from here on, which may be any number. What it lacks
// reads as 0. Registers cannot be indexed, so a row's last elements are shifted in or out.
template <DType kType, int kCount>
SW_WAVE_FN Elements<kType, kCount> LoadSome(const std::byte* from, int left) {
  using Run = Elements<kType, kCount>;
  Run run = {};
#pragma unroll 1
  for (int i = left < kCount ? left : 0; i > 0; --i) {
    uint64_t carry = LoadGlobal<Unsigned<Run::kBits>>(from + (i - 1) * SizeOf(kType));
#pragma unroll
    for (uint32_t& word : run.words) {
      carry |= uint64_t{word} << Run::kBits;
      word = static_cast<uint32_t>(carry);
      carry >>= 32;
    }
  }
  if (left >= kCount) run = LoadAll<Run>(from);
  return run;
}

template <DType kType, int kCount>
SW_WAVE_FN void StoreSome(std::byte* to, int left, Elements<kType, kCount> run) {
  if (left >= kCount) return StoreAll(to, run);
#pragma unroll 1
  for (int i = 0; i < left; ++i) {
    StoreGlobal(to + i * SizeOf(kType), static_cast<Unsigned<run.kBits>>(run.words[0]));
#pragma unroll
    for (int w = 0; w < run.kWords; ++w) {
      const uint64_t next = run.words[std::min(w + 1, run.kWords - 1)];
      run.words[w] = static_cast<uint32_t>((next << 32 | run.words[w]) >> run.kBits);
    }
  }
}

// `dtype` is float16 or bfloat16.
SW_WAVE_FN wave::Vector<float, 2> Unpack(uint32_t pair, DType dtype) {
  if (dtype == DType::kFloat16) return wave::UnpackFloat16(pair);
  return {{wave::FloatFromBits(pair << 16), wave::FloatFromBits(pair & 0xFFFF0000)}};
}

// Exact. The instructions of gfx942 would read the bytes as e4m3fnuz, and gfx90a has none.
template <DType kTo, DType kFrom, int kCount>
SW_WAVE_FN Elements<kTo, kCount> Widen(const Elements<kFrom, kCount>& narrow) {
  if constexpr (kFrom == kTo) {
    return narrow;
  } else {
    static_assert(kFrom == DType::kFloat8E4M3);
    Elements<kTo, kCount> wide;
#pragma unroll
    for (int i = 0; i < wide.kWords; ++i) {
      // In a float16's fields a value is 2^8 too small. A NaN also needs the exponent's top bit.
      const uint32_t bytes =
          PermuteBytes(0, narrow.words[i / 2], i % 2 == 0 ? 0x01040004 : 0x03040204);
      const uint32_t fields = (bytes & 0x7F007F00) >> 1;
      const auto pair =
          wave::UnpackFloat16((bytes & 0x80008000) | fields | ((fields + 0x00800080) & 0x40004000));
      const float first = pair.at[0] * 256, second = pair.at[1] * 256;
      wide.words[i] = kTo == DType::kFloat16
                          ? wave::PackFloat16(first, second)
                          : PermuteBytes(BitsOf(second), BitsOf(first), kHighHalves);
    }
    return wide;
  }
}

// `mode` counts for bfloat16 alone.
template <DType kType, int kCount>
SW_WAVE_FN Elements<kType, kCount> Narrow(const float (&values)[kCount],
                                          RoundMode mode = RoundMode::kNearestEven) {
  const uint32_t odd = mode == RoundMode::kNearestEven ? 1 : 0;
  const uint32_t half = mode == RoundMode::kTowardZero ? 0 : 0x8000 - odd;
  const auto rounded = [&](float value) {
    // Rounding could carry a NaN into its sign.
    return __builtin_isnan(value) ? 0x7FFF0000 : BitsOf(value) + half + (BitsOf(value) >> 16 & odd);
  };
  Elements<kType, kCount> narrow;
#pragma unroll
  for (size_t i = 0; i < narrow.kWords; ++i) {
    if constexpr (kType == DType::kFloat32) {
      narrow.words[i] = BitsOf(values[i]);
    } else if constexpr (kType == DType::kFloat16) {
      narrow.words[i] = wave::PackFloat16(values[2 * i], values[2 * i + 1]);
    } else {
      narrow.words[i] =
          PermuteBytes(rounded(values[2 * i + 1]), rounded(values[2 * i]), kHighHalves);
    }
  }
  return narrow;
}

}  // namespace sidewarp::kernels::hip

#endif  // SIDEWARP_KERNELS_HIP_ATTENTION_ELEMENTS_H_
