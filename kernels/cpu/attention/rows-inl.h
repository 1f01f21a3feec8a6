// Converts whole rows between a tensor's type and float.
#if defined(SIDEWARP_KERNELS_CPU_ATTENTION_ROWS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SIDEWARP_KERNELS_CPU_ATTENTION_ROWS_INL_H_
#undef SIDEWARP_KERNELS_CPU_ATTENTION_ROWS_INL_H_
#else
#define SIDEWARP_KERNELS_CPU_ATTENTION_ROWS_INL_H_
#endif

#include <cstddef>

#include "hwy/cache_control.h"
#include "kernels/cpu/float_vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sidewarp::kernels::cpu::HWY_NAMESPACE {

constexpr size_t PadToVectors(size_t count) { return hwy::RoundUpTo(count, kLanes); }

HWY_INLINE void PrefetchRow(const void* row, size_t bytes) {
  constexpr size_t kCacheLine = 64;
  for (size_t i = 0; i < bytes; i += kCacheLine) hwy::Prefetch(static_cast<const char*>(row) + i);
}

template <DType kType>
void WidenRowOf(const void* from, size_t count, float* to) {
  const FloatTag d;
  size_t i = 0;
  for (; i + kLanes <= count; i += kLanes) hn::StoreU(LoadFloats<kType>(from, i), d, to + i);
  if (i < count) hn::StoreU(LoadFloatsN<kType>(from, i, count - i), d, to + i);
}

// Pads `to` with zeros to whole vectors.
inline void WidenRow(DType dtype, const void* from, size_t count, float* to) {
  switch (dtype) {
    case DType::kFloat16:
      return WidenRowOf<DType::kFloat16>(from, count, to);
    case DType::kBFloat16:
      return WidenRowOf<DType::kBFloat16>(from, count, to);
    case DType::kFloat8E4M3:
      return WidenRowOf<DType::kFloat8E4M3>(from, count, to);
    default:
      return WidenRowOf<DType::kFloat32>(from, count, to);
  }
}

template <DType kType>
void NarrowRowOf(const float* from, size_t count, RoundMode mode, void* to) {
  const FloatTag d;
  size_t i = 0;
  for (; i + kLanes <= count; i += kLanes) StoreFloats<kType>(hn::LoadU(d, from + i), to, i, mode);
  if (i < count) StoreFloatsN<kType>(hn::LoadU(d, from + i), to, i, count - i, mode);
}

// REQUIRES: `from` is padded to whole vectors.
inline void NarrowRow(DType dtype, const float* from, size_t count, RoundMode mode, void* to) {
  switch (dtype) {
    case DType::kFloat16:
      return NarrowRowOf<DType::kFloat16>(from, count, mode, to);
    case DType::kBFloat16:
      return NarrowRowOf<DType::kBFloat16>(from, count, mode, to);
    default:
      return NarrowRowOf<DType::kFloat32>(from, count, mode, to);
  }
}

}  // namespace sidewarp::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SIDEWARP_KERNELS_CPU_ATTENTION_ROWS_INL_H_
