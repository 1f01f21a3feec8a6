// How a lane reads and writes its piece of a row. Where the Form is a constant, the compiler drops
// the other cases.
#ifndef SIDEWARP_KERNELS_WAVE_UPDATE_PIECE_H_
#define SIDEWARP_KERNELS_WAVE_UPDATE_PIECE_H_

#include "kernels/wave/primitives.h"
#include "kernels/wave/update/plan.h"

namespace sidewarp::kernels::wave::update {

using Words = Vector<uint32_t, 4>;
using WordPair = Vector<uint32_t, 2>;

inline constexpr int kHalfPiece = kPieceColumns / 2;

struct Piece {
  float at[kPieceColumns] = {};
};

// A piece that may still be on its way. It has pairs of 16-bit floats if its Form is packed, and
// otherwise floats.
struct LoadedPiece {
  Words words[2] = {};

  SW_WAVE_FN uint32_t& operator[](int i) { return words[i / 4].at[i % 4]; }
  SW_WAVE_FN uint32_t operator[](int i) const { return words[i / 4].at[i % 4]; }
};

// The columns of a row that a lane has.
struct Columns {
  int first;
  int count;  // At most 0 beyond the row's end. It may be more than kPieceColumns.
};

SW_WAVE_FN int ElementBytes(Form form) { return form.dtype == DType::kFloat32 ? 4 : 2; }

SW_WAVE_FN float Widen(DType dtype, uint32_t pair, int index) {
  if (dtype == DType::kFloat16) return UnpackFloat16(pair).at[index];
  return FloatFromBits(index == 0 ? pair << 16 : pair & 0xFFFF0000);
}

// Columns beyond the row's end are zeros.
SW_WAVE_FN LoadedPiece LoadPiece(Form form, const std::byte* row, Columns columns) {
  const std::byte* const from = row + int64_t{columns.first} * ElementBytes(form);
  LoadedPiece loaded;
  if (form.whole()) {
    if (columns.count <= 0) return loaded;
    loaded.words[0] = reinterpret_cast<const Words*>(from)[0];
    if (form.dtype == DType::kFloat32) loaded.words[1] = reinterpret_cast<const Words*>(from)[1];
  } else if (form.packed()) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (columns.count <= half * kHalfPiece) continue;
      const WordPair pair = reinterpret_cast<const WordPair*>(from)[half];
      loaded[2 * half] = pair.at[0];
      loaded[2 * half + 1] = pair.at[1];
    }
  } else if (form.granule == kHalfPiece) {
    if (columns.count > 0) loaded.words[0] = reinterpret_cast<const Words*>(from)[0];
    if (columns.count > kHalfPiece) loaded.words[1] = reinterpret_cast<const Words*>(from)[1];
  } else if (form.dtype == DType::kFloat32) {
#pragma unroll
    for (int i = 0; i < kPieceColumns; ++i) {
      if (i < columns.count) loaded[i] = reinterpret_cast<const uint32_t*>(from)[i];
    }
  } else {
#pragma unroll
    for (int i = 0; i < kPieceColumns; ++i) {
      if (i < columns.count) loaded[i] = reinterpret_cast<const uint16_t*>(from)[i];
    }
#pragma unroll
    for (int i = 0; i < kPieceColumns; ++i) {
      loaded[i] = std::bit_cast<uint32_t>(Widen(form.dtype, loaded[i], 0));
    }
  }
  return loaded;
}

SW_WAVE_FN Piece Decode(Form form, const LoadedPiece& loaded) {
  Piece piece;
  if (form.packed()) {
#pragma unroll
    for (int i = 0; i < kPieceColumns; ++i) piece.at[i] = Widen(form.dtype, loaded[i / 2], i % 2);
  } else {
#pragma unroll
    for (int i = 0; i < kPieceColumns; ++i) piece.at[i] = FloatFromBits(loaded[i]);
  }
  return piece;
}

SW_WAVE_FN void AddScaled(Piece& sum, float scale, const Piece& piece) {
#pragma unroll
  for (int i = 0; i < kPieceColumns; ++i) sum.at[i] = MulAdd(scale, piece.at[i], sum.at[i]);
}

SW_WAVE_FN float SumOfSquares(const Piece& piece) {
  float sum = 0;
#pragma unroll
  for (const float value : piece.at) sum = MulAdd(value, value, sum);
  return sum;
}

// The words to store: floats, or pairs of 16-bit ones, rounded at random.
SW_WAVE_FN LoadedPiece Encode(DType dtype, const Piece& piece, Columns columns, uint32_t noise) {
  LoadedPiece encoded;
  if (dtype == DType::kFloat32) {
#pragma unroll
    for (int i = 0; i < kPieceColumns; ++i) encoded[i] = std::bit_cast<uint32_t>(piece.at[i]);
    return encoded;
  }
#pragma unroll
  for (int i = 0; i < kPieceColumns; i += 2) {
    const uint32_t bits = PairNoise(noise, static_cast<uint32_t>(columns.first + i) / 2);
    const float first = RoundAtRandom(piece.at[i], dtype, bits, /*second=*/false);
    const float second = RoundAtRandom(piece.at[i + 1], dtype, bits, /*second=*/true);
    encoded[i / 2] =
        dtype == DType::kFloat16 ? PackFloat16(first, second) : PackBFloat16(first, second);
  }
  return encoded;
}

SW_WAVE_FN void StorePiece(Form form, const LoadedPiece& encoded, std::byte* row, Columns columns) {
  std::byte* const to = row + int64_t{columns.first} * ElementBytes(form);
  if (columns.count <= 0) return;
  const bool second_half = form.whole() || columns.count > kHalfPiece;
  if (form.packed() && !form.whole()) {
    reinterpret_cast<WordPair*>(to)[0] = {{encoded[0], encoded[1]}};
    if (second_half) reinterpret_cast<WordPair*>(to)[1] = {{encoded[2], encoded[3]}};
    return;
  }
  if (form.granule > 1) {
    reinterpret_cast<Words*>(to)[0] = encoded.words[0];
    if (!form.packed() && second_half) reinterpret_cast<Words*>(to)[1] = encoded.words[1];
    return;
  }
#pragma unroll
  for (int i = 0; i < kPieceColumns; ++i) {
    if (i >= columns.count) break;
    if (form.dtype == DType::kFloat32) {
      reinterpret_cast<uint32_t*>(to)[i] = encoded[i];
    } else {
      reinterpret_cast<uint16_t*>(to)[i] = static_cast<uint16_t>(encoded[i / 2] >> (i % 2 * 16));
    }
  }
}

}  // namespace sidewarp::kernels::wave::update

#endif  // SIDEWARP_KERNELS_WAVE_UPDATE_PIECE_H_
