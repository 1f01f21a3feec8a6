// How a lane reads its piece of a row, for each RowFormat.
//
// A reader has Load, which only starts a row's loads and returns them as they are stored, and
// Decode, which gives kColumns floats from them. Many rows are in flight between the two, so Loaded
// must be small. A row's own constants, such as a scale and a bias, belong in it. A Loaded of all
// zeros must decode to zeros.
#ifndef SIDEWARP_KERNELS_WAVE_LOOKUP_ROWS_H_
#define SIDEWARP_KERNELS_WAVE_LOOKUP_ROWS_H_

#include <type_traits>

#include "kernels/wave/lookup/plan.h"
#include "kernels/wave/primitives.h"

namespace sidewarp::kernels::wave::lookup {

// The columns that a lane pools.
struct Piece {
  unsigned first;
  int count;  // Fewer than the format's kColumns at the end of a row, and at most 0 beyond it.
};

// Element `index` of those in `word`.
template <DType kType>
SW_WAVE_FN float DecodeElement(uint32_t word, int index) {
  if constexpr (kType == DType::kFloat16) {
    return UnpackFloat16(word).at[index];
  } else if constexpr (kType == DType::kBFloat16) {
    return FloatFromBits(index == 0 ? word << 16 : word & 0xFFFF0000);
  } else {
    return FloatFromBits(word);
  }
}

template <DType kType>
struct VectorReader {
  using Loaded = Vector<uint32_t, 4>;
  static constexpr int kColumns = sizeof(Loaded) / SizeOf(kType);

  static SW_WAVE_FN Loaded Load(const std::byte* row, Piece piece) {
    return LoadReadOnly(reinterpret_cast<const Loaded*>(row + piece.first * SizeOf(kType)));
  }

  static SW_WAVE_FN float Decode(const Loaded& loaded, int column) {
    constexpr int kPerWord = sizeof(uint32_t) / SizeOf(kType);
    return DecodeElement<kType>(loaded.at[column / kPerWord], column % kPerWord);
  }
};

template <DType kType>
struct OddReader {
  static constexpr int kColumns = 4;
  using Loaded = Vector<uint32_t, kColumns>;

  static SW_WAVE_FN Loaded Load(const std::byte* row, Piece piece) {
    using Element = std::conditional_t<kType == DType::kFloat32, uint32_t, uint16_t>;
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

static_assert(VectorReader<DType::kFloat32>::kColumns == PieceColumns(RowFormat::kFloat32));
static_assert(VectorReader<DType::kFloat16>::kColumns == PieceColumns(RowFormat::kFloat16));
static_assert(OddReader<DType::kFloat16>::kColumns == PieceColumns(RowFormat::kOddFloat16));

// Returns visit(reader), with the reader of `format`.
template <class Visitor>
SW_WAVE_FN auto VisitReader(RowFormat format, Visitor visit) {
  switch (format) {
    case RowFormat::kFloat32:
      return visit(VectorReader<DType::kFloat32>());
    case RowFormat::kFloat16:
      return visit(VectorReader<DType::kFloat16>());
    case RowFormat::kBFloat16:
      return visit(VectorReader<DType::kBFloat16>());
    case RowFormat::kOddFloat32:
      return visit(OddReader<DType::kFloat32>());
    case RowFormat::kOddFloat16:
      return visit(OddReader<DType::kFloat16>());
    case RowFormat::kOddBFloat16:
      return visit(OddReader<DType::kBFloat16>());
  }
  __builtin_unreachable();
}

}  // namespace sidewarp::kernels::wave::lookup

#endif  // SIDEWARP_KERNELS_WAVE_LOOKUP_ROWS_H_
