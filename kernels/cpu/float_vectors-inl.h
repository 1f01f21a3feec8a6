// Loads and stores vectors of float from and to the types that tensors hold. No pointer needs more
// than its element's alignment. Include after hwy/foreach_target.h: it is read once per target.
#if defined(SIDEWARP_KERNELS_CPU_FLOAT_VECTORS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SIDEWARP_KERNELS_CPU_FLOAT_VECTORS_INL_H_
#undef SIDEWARP_KERNELS_CPU_FLOAT_VECTORS_INL_H_
#else
#define SIDEWARP_KERNELS_CPU_FLOAT_VECTORS_INL_H_
#endif

#include <cstddef>
#include <cstdint>
#include <limits>

#include "hwy/highway.h"
#include "sidewarp/dtype.h"
#include "sidewarp/narrow_float.h"

HWY_BEFORE_NAMESPACE();
namespace sidewarp::kernels::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using FloatTag = hn::ScalableTag<float>;
using Floats = hn::Vec<FloatTag>;
inline constexpr size_t kLanes = hn::MaxLanes(FloatTag());

// The bits of one element.
template <DType kType>
using Stored = hwy::UnsignedFromSize<SizeOf(kType)>;
template <DType kType>
using StoredTag = hn::Rebind<Stored<kType>, FloatTag>;

template <DType kType>
HWY_INLINE Floats Widen(hn::Vec<StoredTag<kType>> bits) {
  const FloatTag d;
  const hn::RebindToUnsigned<FloatTag> words;
  if constexpr (kType == DType::kFloat32) {
    return hn::BitCast(d, bits);
  } else if constexpr (kType == DType::kBFloat16) {
    return hn::BitCast(d, hn::ShiftLeft<16>(hn::PromoteTo(words, bits)));
  } else if constexpr (kType == DType::kFloat16) {
    const Floats wide = hn::PromoteTo(d, hn::BitCast(hn::Rebind<hwy::float16_t, FloatTag>(), bits));
    if constexpr (HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2) return wide;
    // Highway's emulation reads infinity and NaN as numbers from 2^16 on.
    const Floats infinity = hn::Set(d, std::numeric_limits<float>::infinity());
    return hn::IfThenElse(hn::Ge(hn::Abs(wide), hn::Set(d, 0x1p16f)), hn::Or(wide, infinity), wide);
  } else {
    static_assert(kType == DType::kFloat8E4M3);
    // Moved into a float16's fields, subnormals included, the value is 2^8 too small.
    const StoredTag<DType::kFloat16> halves;
    const auto byte = hn::PromoteTo(halves, bits);
    const auto magnitude = hn::And(byte, hn::Set(halves, 0x7F));
    const auto nan = hn::VecFromMask(halves, hn::Eq(magnitude, hn::Set(halves, 0x7F)));
    const auto sign = hn::ShiftLeft<8>(hn::Xor(byte, magnitude));
    return hn::Mul(Widen<DType::kFloat16>(hn::Or3(sign, hn::ShiftLeft<7>(magnitude), nan)),
                   hn::Set(d, 256));
  }
}

// `mode` is for bfloat16; float16 rounds to the nearest even.
template <DType kType>
HWY_INLINE hn::Vec<StoredTag<kType>> Narrow(Floats values, RoundMode mode) {
  const StoredTag<kType> stored;
  if constexpr (kType == DType::kFloat32) {
    return hn::BitCast(stored, values);
  } else if constexpr (kType == DType::kFloat16) {
    return hn::BitCast(stored, hn::DemoteTo(hn::Rebind<hwy::float16_t, FloatTag>(), values));
  } else {
    static_assert(kType == DType::kBFloat16);
    const hn::RebindToUnsigned<FloatTag> words;
    auto bits = hn::BitCast(words, values);
    if (mode == RoundMode::kNearestEven) {
      const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(words, 1));
      bits = hn::Add(bits, hn::Add(odd, hn::Set(words, 0x7FFF)));
    } else if (mode == RoundMode::kNearestAway) {
      bits = hn::Add(bits, hn::Set(words, 0x8000));
    }
    // Rounding could carry a NaN into infinity.
    const auto nan = hn::RebindMask(words, hn::IsNaN(values));
    return hn::TruncateTo(stored,
                          hn::IfThenElse(nan, hn::Set(words, 0x7FFF), hn::ShiftRight<16>(bits)));
  }
}

// The kLanes elements of `row` from `index` on.
template <DType kType>
HWY_INLINE Floats LoadFloats(const void* row, size_t index) {
  return Widen<kType>(
      hn::LoadU(StoredTag<kType>(), static_cast<const Stored<kType>*>(row) + index));
}

// Reads no more than `count` elements; the other lanes are zero.
template <DType kType>
HWY_INLINE Floats LoadFloatsN(const void* row, size_t index, size_t count) {
  return Widen<kType>(
      hn::LoadN(StoredTag<kType>(), static_cast<const Stored<kType>*>(row) + index, count));
}

template <DType kType>
HWY_INLINE void StoreFloats(Floats values, void* row, size_t index,
                            RoundMode mode = RoundMode::kNearestEven) {
  hn::StoreU(Narrow<kType>(values, mode), StoredTag<kType>(),
             static_cast<Stored<kType>*>(row) + index);
}

// Writes no more than `count` elements.
template <DType kType>
HWY_INLINE void StoreFloatsN(Floats values, void* row, size_t index, size_t count,
                             RoundMode mode = RoundMode::kNearestEven) {
  hn::StoreN(Narrow<kType>(values, mode), StoredTag<kType>(),
             static_cast<Stored<kType>*>(row) + index, count);
}

}  // namespace sidewarp::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SIDEWARP_KERNELS_CPU_FLOAT_VECTORS_INL_H_
