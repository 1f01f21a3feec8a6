// How a stored row becomes vectors of floats, for each RowFormat. Include after
// hwy/foreach_target.h: it is read once per target.
//
// A reader is made for one row and its weight. Load gives kLanes values from `column` on, which is
// a multiple of kLanes, and with kWhole false reads no more than `count` of them. They still have
// to be multiplied by factor(), and then offset() added if the reader has one.
#if defined(SIDEWARP_KERNELS_CPU_LOOKUP_READERS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SIDEWARP_KERNELS_CPU_LOOKUP_READERS_INL_H_
#undef SIDEWARP_KERNELS_CPU_LOOKUP_READERS_INL_H_
#else
#define SIDEWARP_KERNELS_CPU_LOOKUP_READERS_INL_H_
#endif

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "hwy/highway.h"
#include "kernels/cpu/float_vectors-inl.h"
#include "sidewarp/row_format.h"

HWY_BEFORE_NAMESPACE();
namespace sidewarp::kernels::cpu::HWY_NAMESPACE {

struct RowLayout {
  size_t dim;
  size_t bytes;
  size_t elements_at;
  size_t scale_at;
  bool has_half_scale;
};

template <DType kType>
class FloatReader {
 public:
  static constexpr bool kHasOffset = false;

  HWY_INLINE FloatReader(const RowLayout&, const std::byte* row, float weight)
      : row_(row), weight_(weight) {}

  template <bool kWhole>
  HWY_INLINE Floats Load(size_t column, size_t count) const {
    return kWhole ? LoadFloats<kType>(row_, column) : LoadFloatsN<kType>(row_, column, count);
  }
  HWY_INLINE Floats factor() const { return hn::Set(FloatTag(), weight_); }

 private:
  const std::byte* row_;
  float weight_;
};

template <size_t kBits>
class CodeReader {
 public:
  static constexpr bool kHasOffset = true;

  HWY_INLINE CodeReader(const RowLayout& layout, const std::byte* row, float weight)
      : codes_(reinterpret_cast<const uint8_t*>(row + layout.elements_at)) {
    const std::byte* const stored = row + layout.scale_at;
    scale_ = weight * (layout.has_half_scale ? Read<_Float16>(stored, 0) : Read<float>(stored, 0));
    bias_ = weight * (layout.has_half_scale ? Read<_Float16>(stored, 1) : Read<float>(stored, 1));
  }

  template <bool kWhole>
  HWY_INLINE Floats Load(size_t column, size_t count) const {
    const hn::RebindToSigned<FloatTag> words;
    if constexpr (kBits == 8) {
      const hn::Rebind<uint8_t, FloatTag> bytes;
      const uint8_t* const from = codes_ + column;
      const auto codes = kWhole ? hn::LoadU(bytes, from) : hn::LoadN(bytes, from, count);
      return hn::ConvertTo(FloatTag(), hn::PromoteTo(words, codes));
    } else {
      // Each lane gets the word that its code is in, and shifts it down.
      int32_t packed[2] = {};
      static_assert(kLanes * kBits <= 8 * sizeof packed);
      std::memcpy(packed, codes_ + column * kBits / 8, ((kWhole ? kLanes : count) * kBits + 7) / 8);
      if (kLanes * kBits < 8) packed[0] >>= column * kBits % 8;
      auto codes = hn::Set(words, packed[0]);
      if (kLanes * kBits > 32) {
        codes = hn::IfThenElse(hn::FirstN(words, 32 / kBits), codes, hn::Set(words, packed[1]));
      }
      const auto shifts = hn::And(hn::ShiftLeft<kBits / 2>(hn::Iota(words, 0)), hn::Set(words, 31));
      codes = hn::And(hn::Shr(codes, shifts), hn::Set(words, (1 << kBits) - 1));
      return hn::ConvertTo(FloatTag(), codes);
    }
  }
  HWY_INLINE Floats factor() const { return hn::Set(FloatTag(), scale_); }
  HWY_INLINE Floats offset() const { return hn::Set(FloatTag(), bias_); }

 private:
  template <class T>
  static HWY_INLINE float Read(const std::byte* from, size_t index) {
    T value;
    std::memcpy(&value, from + index * sizeof value, sizeof value);
    return value;
  }

  const uint8_t* codes_;
  float scale_;
  float bias_;
};

// Returns choose<Reader>().
template <class Choose>
auto ForReader(RowFormat format, Choose choose) {
  if (!IsQuantised(format)) {
    switch (FloatTypeOf(format)) {
      case DType::kFloat16:
        return choose.template operator()<FloatReader<DType::kFloat16>>();
      case DType::kBFloat16:
        return choose.template operator()<FloatReader<DType::kBFloat16>>();
      case DType::kFloat8E4M3:
        return choose.template operator()<FloatReader<DType::kFloat8E4M3>>();
      default:
        return choose.template operator()<FloatReader<DType::kFloat32>>();
    }
  }
  if (ElementBits(format) == 8) return choose.template operator()<CodeReader<8>>();
  if (ElementBits(format) == 4) return choose.template operator()<CodeReader<4>>();
  return choose.template operator()<CodeReader<2>>();
}

}  // namespace sidewarp::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SIDEWARP_KERNELS_CPU_LOOKUP_READERS_INL_H_
