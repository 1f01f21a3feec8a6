// How a lane reads its piece of a row, for each ReaderKind.
//
// A reader's Load only starts a row's loads, and returns them as they are stored. Many rows are in
// flight before any is used, so Loaded must be small. Column c of the row then is
// Decode(loaded, c) * kUnit, to which a reader with kScaled applies ScaleAndBias(loaded). A Loaded
// of all zeros must give zeros.
#ifndef SIDEWARP_KERNELS_WAVE_LOOKUP_ROWS_H_
#define SIDEWARP_KERNELS_WAVE_LOOKUP_ROWS_H_

#include <type_traits>

#include "kernels/wave/lookup/tile.h"
#include "kernels/wave/primitives.h"
#include "kernels/wave/search.h"

namespace sidewarp::kernels::wave::lookup {

// The columns that a lane pools.
struct Piece {
  unsigned first;
  int count;  // Fewer than the reader's kColumns at the end of a row, and at most 0 beyond it.
  // Of a quantised row.
  unsigned codes_at;
  unsigned scale_at;
  int bits;
  int scale_bytes;
};

template <class Reader>
SW_WAVE_FN Piece PieceOf(const Tile& tile, int lane) {
  const FeaturePlan& feature = tile.feature;
  return {.first = static_cast<unsigned>(tile.first_column + lane * Reader::kColumns),
          .count = tile.column_count - lane * Reader::kColumns,
          .codes_at = feature.codes_at,
          .scale_at = feature.codes_at > 0 ? 0 : feature.element_bytes(),
          .bits = feature.element_bits,
          .scale_bytes = feature.scale_bytes};
}

template <class T>
SW_WAVE_FN T LoadAt(const std::byte* address) {
  return LoadReadOnly(reinterpret_cast<const T*>(address));
}

// The unsigned number of 1, 2 or 4 bytes that starts at `address`, whatever its alignment.
SW_WAVE_FN uint32_t LoadBytes(const std::byte* address, int bytes) {
  uint32_t word = 0;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if (i < bytes) word |= uint32_t{LoadAt<uint8_t>(address + i)} << 8 * i;
  }
  return word;
}

// Element `index` of those in `word`, over its FloatUnit.
template <DType kType>
SW_WAVE_FN float DecodeElement(uint32_t word, int index) {
  if constexpr (kType == DType::kFloat16) {
    return UnpackFloat16(word).at[index];
  } else if constexpr (kType == DType::kBFloat16) {
    return FloatFromBits(index == 0 ? word << 16 : word & 0xFFFF0000);
  } else if constexpr (kType == DType::kFloat8E4M3) {
    // Two at a time move into a float16's fields. Only NaN's bits carry into the exponent's top.
    const uint32_t pair = index % 2 == 0 ? word << 8 : word;
    const uint32_t sizes = (pair >> 1) & 0x3F803F80;
    const uint32_t nans = (sizes + 0x00800080) & 0x40004000;
    return UnpackFloat16((pair & 0x80008000) | sizes | nans).at[index / 2];
  } else {
    return FloatFromBits(word);
  }
}

constexpr float FloatUnit(DType dtype) { return dtype == DType::kFloat8E4M3 ? 256 : 1; }

template <DType kType>
struct VectorReader {
  static constexpr int kColumns = kType == DType::kFloat32 ? 4 : 8;
  static constexpr float kUnit = FloatUnit(kType);
  static constexpr bool kScaled = false;
  static constexpr bool kOdd = false;
  static constexpr int kPerWord = sizeof(uint32_t) / SizeOf(kType);
  using Loaded = Vector<uint32_t, kColumns / kPerWord>;

  static SW_WAVE_FN Loaded Load(const std::byte* row, Piece piece) {
    return LoadAt<Loaded>(row + piece.first * SizeOf(kType));
  }

  static SW_WAVE_FN float Decode(const Loaded& loaded, int column) {
    return DecodeElement<kType>(loaded.at[column / kPerWord], column % kPerWord);
  }
};

template <DType kType>
struct OddReader {
  static constexpr int kColumns = 4;
  static constexpr float kUnit = FloatUnit(kType);
  static constexpr bool kScaled = false;
  static constexpr bool kOdd = true;
  using Loaded = Vector<uint32_t, kColumns>;

  static SW_WAVE_FN Loaded Load(const std::byte* row, Piece piece) {
    using Narrow = std::conditional_t<SizeOf(kType) == 2, uint16_t, uint8_t>;
    using Element = std::conditional_t<kType == DType::kFloat32, uint32_t, Narrow>;
    const Element* elements = reinterpret_cast<const Element*>(row) + piece.first;
    Loaded loaded = {};
#pragma unroll
    for (int i = 0; i < kColumns; ++i) {
      if (i == 0 || i < piece.count) loaded.at[i] = LoadReadOnly(elements + i);
    }
    return loaded;
  }

  static SW_WAVE_FN float Decode(const Loaded& loaded, int column) {
    return DecodeElement<kType>(loaded.at[column], 0);
  }
};

// Quantised rows of a multiple of 8 columns, which start at a multiple of min(kBits, 4) bytes, or
// of 8 if their scale is a float32.
template <int kBits, bool kHalfScale>
struct CodeReader {
  static constexpr int kColumns = 8;
  // A code is decoded as the subnormal float16 with its bits, which takes no integer conversion.
  static constexpr float kUnit = 0x1p24F;
  static constexpr bool kScaled = true;
  static constexpr bool kOdd = false;
  struct Loaded {
    Vector<uint32_t, kBits == 8 ? 2 : 1> codes;
    Vector<uint32_t, kBits == 2 || !kHalfScale ? 2 : 1> scale;
  };

  static SW_WAVE_FN Loaded Load(const std::byte* row, Piece piece) {
    const std::byte* const codes = row + (piece.codes_at + piece.first / 8 * kBits);
    const std::byte* const scale = row + piece.scale_at;
    if constexpr (!kHalfScale) {
      return {LoadAt<Vector<uint32_t, 2>>(codes), LoadAt<Vector<uint32_t, 2>>(scale)};
    } else if constexpr (kBits == 8) {
      return {{{LoadAt<uint32_t>(codes), LoadAt<uint32_t>(codes + 4)}},
              {{LoadAt<uint32_t>(scale)}}};
    } else if constexpr (kBits == 4) {
      return {{{LoadAt<uint32_t>(codes)}}, {{LoadAt<uint32_t>(scale)}}};
    } else {
      return {{{LoadAt<uint16_t>(codes)}},
              {{LoadAt<uint16_t>(scale), LoadAt<uint16_t>(scale + 2)}}};
    }
  }

  static SW_WAVE_FN float Decode(const Loaded& loaded, int column) {
    constexpr int kPerHalf = kBits == 8 ? 2 : 4;
    constexpr uint32_t kMask = ((1 << kBits) - 1) * 0x00010001;
    uint32_t word = loaded.codes.at[column / (2 * kPerHalf)];
    if (kBits == 2) word |= word << 8;
    return UnpackFloat16(word >> (column % kPerHalf * kBits) & kMask).at[column / kPerHalf % 2];
  }

  static SW_WAVE_FN Vector<float, 2> ScaleAndBias(const Loaded& loaded, Piece) {
    const auto& words = loaded.scale.at;
    if constexpr (!kHalfScale) {
      return {{FloatFromBits(words[0]), FloatFromBits(words[1])}};
    } else if constexpr (kBits == 2) {
      return {{UnpackFloat16(words[0]).at[0], UnpackFloat16(words[1]).at[0]}};
    } else {
      return UnpackFloat16(words[0]);
    }
  }
};

// Any other quantised rows.
struct OddCodeReader {
  static constexpr int kColumns = 4;
  static constexpr float kUnit = 1;
  static constexpr bool kScaled = true;
  static constexpr bool kOdd = true;
  struct Loaded {
    uint32_t codes;
    int bits;
    uint32_t scale[2];
  };

  static SW_WAVE_FN Loaded Load(const std::byte* row, Piece piece) {
    const int bits = piece.bits;
    const std::byte* const codes = row + (piece.codes_at + piece.first / 4 * (bits / 2));
    const std::byte* const scale = row + piece.scale_at;
    return {LoadBytes(codes, (Min(piece.count, kColumns) * bits + 7) / 8),
            bits,
            {LoadBytes(scale, 4), LoadBytes(scale + 4, piece.scale_bytes - 4)}};
  }

  static SW_WAVE_FN float Decode(const Loaded& loaded, int column) {
    return static_cast<float>(loaded.codes >> column * loaded.bits & ((1U << loaded.bits) - 1));
  }

  static SW_WAVE_FN Vector<float, 2> ScaleAndBias(const Loaded& loaded, Piece piece) {
    if (piece.scale_bytes == 4) return UnpackFloat16(loaded.scale[0]);
    return {{FloatFromBits(loaded.scale[0]), FloatFromBits(loaded.scale[1])}};
  }
};

template <ReaderKind kKind, class Reader, class Visitor>
SW_WAVE_FN void VisitAs(Visitor visit) {
  static_assert(Reader::kColumns == PieceColumns(kKind));
  visit(Reader());
}

// Calls visit(reader), with the reader of `kind`.
template <class Visitor>
SW_WAVE_FN void VisitReader(ReaderKind kind, Visitor visit) {
  using enum ReaderKind;
  switch (kind) {
    case kFloat32:
      return VisitAs<kFloat32, VectorReader<DType::kFloat32>>(visit);
    case kFloat16:
      return VisitAs<kFloat16, VectorReader<DType::kFloat16>>(visit);
    case kBFloat16:
      return VisitAs<kBFloat16, VectorReader<DType::kBFloat16>>(visit);
    case kFloat8:
      return VisitAs<kFloat8, VectorReader<DType::kFloat8E4M3>>(visit);
    case kInt8:
      return VisitAs<kInt8, CodeReader<8, /*kHalfScale=*/false>>(visit);
    case kHalfInt8:
      return VisitAs<kHalfInt8, CodeReader<8, /*kHalfScale=*/true>>(visit);
    case kInt4:
      return VisitAs<kInt4, CodeReader<4, /*kHalfScale=*/true>>(visit);
    case kInt2:
      return VisitAs<kInt2, CodeReader<2, /*kHalfScale=*/true>>(visit);
    case kOddFloat32:
      return VisitAs<kOddFloat32, OddReader<DType::kFloat32>>(visit);
    case kOddFloat16:
      return VisitAs<kOddFloat16, OddReader<DType::kFloat16>>(visit);
    case kOddBFloat16:
      return VisitAs<kOddBFloat16, OddReader<DType::kBFloat16>>(visit);
    case kOddFloat8:
      return VisitAs<kOddFloat8, OddReader<DType::kFloat8E4M3>>(visit);
    case kOddCodes:
      return VisitAs<kOddCodes, OddCodeReader>(visit);
  }
  __builtin_unreachable();
}

}  // namespace sidewarp::kernels::wave::lookup

#endif  // SIDEWARP_KERNELS_WAVE_LOOKUP_ROWS_H_
