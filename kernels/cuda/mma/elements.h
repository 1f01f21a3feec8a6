// Reads and converts the elements of tensors.
#ifndef SIDEWARP_KERNELS_CUDA_MMA_ELEMENTS_H_
#define SIDEWARP_KERNELS_CUDA_MMA_ELEMENTS_H_
#include <cmath>
#include <cstddef>
#include <cstdint>

#include "kernels/cuda/mma/plan.h"
#include "kernels/cuda/mma/primitives.h"
#include "sidewarp/narrow_float.h"

namespace sidewarp::kernels::mma {

// Rows move in pieces of this many bytes.
inline constexpr int kPieceBytes = 16;

// The rows of one token and KV head.
struct alignas(16) KeyAndValue {
  std::byte* key;
  std::byte* value;
};

template <class T>
SW_WAVE_FN T& As(std::byte* address) {
  return *reinterpret_cast<T*>(address);
}

template <class T>
SW_WAVE_FN const T& As(const std::byte* address) {
  return *reinterpret_cast<const T*>(address);
}

// How many bytes a row of `row_bytes` has in one of its pieces.
SW_WAVE_FN int BytesInPiece(int row_bytes, int piece) {
  return Clamp(row_bytes - piece * kPieceBytes, 0, kPieceBytes);
}

SW_WAVE_FN bool IsAligned(const std::byte* address) {
  return reinterpret_cast<uintptr_t>(address) % kPieceBytes == 0;
}

// An even number of `bytes` from any even address, and zeros for the rest of a piece.
SW_WAVE_FN Words ReadPiece(const std::byte* from, int bytes) {
  if (bytes == kPieceBytes && IsAligned(from)) return As<Words>(from);
  Words piece = {};
#pragma unroll
  for (int i = 0; i < kPieceBytes / 2; ++i) {
    if (2 * i < bytes)
      piece.at[i / 2] |= uint32_t{As<uint16_t>(from + sizeof(uint16_t) * i)} << (i % 2 * 16);
  }
  return piece;
}

// Like CopyAsync, from any address.
SW_WAVE_FN void CopyPiece(std::byte* shared, const std::byte* from, int bytes) {
  if (IsAligned(from)) return CopyAsync(shared, from, bytes);
  As<Words>(shared) = {};
#pragma unroll 1
  for (int i = 0; i < bytes; ++i) shared[i] = from[i];
}

// `dtype` is float16 or bfloat16.
SW_WAVE_FN wave::Vector<float, 2> UnpackPair(uint32_t pair, DType dtype) {
  if (dtype == DType::kFloat16) return wave::UnpackFloat16(pair);
  return {{wave::FloatFromBits(pair << 16), wave::FloatFromBits(pair & 0xFFFF0000)}};
}

SW_WAVE_FN uint32_t PackPair(float first, float second, DType dtype) {
  return dtype == DType::kFloat16 ? wave::PackFloat16(first, second)
                                  : wave::PackBFloat16(first, second);
}

SW_WAVE_FN uint16_t Round(float value, DType dtype, RoundMode mode) {
  if (mode == RoundMode::kNearestEven) return static_cast<uint16_t>(PackPair(value, 0, dtype));
  if (std::isnan(value)) return 0x7FFF;  // Rounding could carry a NaN into its sign.
  return (BitsOf(value) + (mode == RoundMode::kNearestAway ? 0x8000 : 0)) >> 16;
}

// To the nearest even, saturating.
SW_WAVE_FN uint32_t RoundToFloat8(float value) {
  if (std::isnan(value)) return 0x7F;
  const float magnitude = fminf(fabsf(value), 448);
  const uint32_t bits = BitsOf(magnitude);
  // Subnormals count in steps of 2^-9, as floats from 2^14 on do.
  const uint32_t rounded = magnitude < 0x1p-6F
                               ? BitsOf(magnitude + 0x1p14F) & 0xF
                               : ((bits + 0x7FFFF + (bits >> 20 & 1)) >> 20) - ((127 - 7) << 3);
  return rounded | (BitsOf(value) >> 24 & 0x80);
}

// An element of any float type.
SW_WAVE_FN float ReadFloat(const std::byte* from, DType dtype) {
  if (dtype == DType::kFloat32) return As<float>(from);
  if (dtype != DType::kFloat8E4M3) return UnpackPair(As<uint16_t>(from), dtype).at[0];
  return wave::UnpackFloat16(WidenFloat8(As<uint8_t>(from)).at[0]).at[0];
}

}  // namespace sidewarp::kernels::mma

#endif  // SIDEWARP_KERNELS_CUDA_MMA_ELEMENTS_H_
