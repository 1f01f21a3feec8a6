// What the attention plans of NVIDIA's mma.sync kernel and of AMD's kernels are both made of.
#ifndef SIDEWARP_KERNELS_ATTENTION_PLAN_H_
#define SIDEWARP_KERNELS_ATTENTION_PLAN_H_
#include <bit>
#include <cstddef>
#include <cstdint>

namespace sidewarp::kernels {

// Bounds a sequence's keys and rows, and a launch's blocks, so that sums of two fit 32 bits.
inline constexpr int32_t kMaxCount = 1 << 30;

// Strides count bytes.
struct Strided {
  constexpr std::byte* At(int sequence, int token, int head) const {
    return data + sequence * sequence_stride + token * token_stride + head * head_stride;
  }

  // Whether all rows start at multiples of `bytes`, a power of two.
  constexpr bool IsAligned(int bytes) const {
    const auto start = std::bit_cast<int64_t>(data);
    return ((start | sequence_stride | token_stride | head_stride) & (bytes - 1)) == 0;
  }

  std::byte* data;
  int64_t sequence_stride;
  int64_t token_stride;
  int64_t head_stride;
};

// std::clamp, which takes references, leaves its arguments on a GPU's stack.
constexpr int Clamp(int value, int least, int most) {
  return value < least ? least : value > most ? most : value;
}

struct KeyRange {
  int32_t begin;
  int32_t end;
};

}  // namespace sidewarp::kernels

#endif  // SIDEWARP_KERNELS_ATTENTION_PLAN_H_
