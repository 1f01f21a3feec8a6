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

// Rows in a tensor's type.
struct StoredRows {
  DType dtype;
  const void* data;
  size_t count;
  size_t dim;
  ptrdiff_t stride_bytes = 0;
};

template <DType kType>
void WidenRowsOf(const StoredRows rows, float* to) {
  // One head's rows often lie pages apart, where the hardware does not fetch ahead.
  const ptrdiff_t ahead = 8 * rows.stride_bytes;
  const FloatTag d;
  const auto* row = static_cast<const std::byte*>(rows.data);
  for (size_t r = 0; r < rows.count; ++r, row += rows.stride_bytes, to += PadToVectors(rows.dim)) {
    size_t i = 0;
    for (; i + kLanes <= rows.dim; i += kLanes) {
      hwy::Prefetch(row + ahead + i * SizeOf(kType));
      hn::StoreU(LoadFloats<kType>(row, i), d, to + i);
    }
    if (i < rows.dim) hn::StoreU(LoadFloatsN<kType>(row, i, rows.dim - i), d, to + i);
  }
}

// Pads each row in `to` with zeros to whole vectors.
inline void WidenRows(const StoredRows& rows, float* to) {
  switch (rows.dtype) {
    case DType::kFloat16:
      return WidenRowsOf<DType::kFloat16>(rows, to);
    case DType::kBFloat16:
      return WidenRowsOf<DType::kBFloat16>(rows, to);
    case DType::kFloat8E4M3:
      return WidenRowsOf<DType::kFloat8E4M3>(rows, to);
    default:
      return WidenRowsOf<DType::kFloat32>(rows, to);
  }
}

inline void WidenRow(DType dtype, const void* from, size_t dim, float* to) {
  WidenRows({dtype, from, 1, dim}, to);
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
