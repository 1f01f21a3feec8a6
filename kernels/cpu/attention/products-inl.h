// The matrix products of attention, blocked so that their sums stay in registers.
#if defined(SIDEWARP_KERNELS_CPU_ATTENTION_PRODUCTS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SIDEWARP_KERNELS_CPU_ATTENTION_PRODUCTS_INL_H_
#undef SIDEWARP_KERNELS_CPU_ATTENTION_PRODUCTS_INL_H_
#else
#define SIDEWARP_KERNELS_CPU_ATTENTION_PRODUCTS_INL_H_
#endif

#include <algorithm>
#include <cstddef>

#include "kernels/cpu/attention/attend_block.h"
#include "kernels/cpu/float_vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sidewarp::kernels::cpu::HWY_NAMESPACE {

template <class Float>
struct Matrix {
  Float* data;
  ptrdiff_t stride;

  Float* operator[](size_t row) const { return data + static_cast<ptrdiff_t>(row) * stride; }
  Matrix From(size_t row, size_t column) const { return {(*this)[row] + column, stride}; }
  Matrix<const float> AsConst() const { return {data, stride}; }
};

// c = a * b, or with `keep`, c[r] = keep[r] * c[r] + (a * b)[r].
struct Product {
  Matrix<const float> a;  // [rows, depth]
  Matrix<const float> b;  // [depth, columns]
  Matrix<float> c;        // [rows, columns]
  size_t rows;            // 1 to kStripRows.
  size_t depth;           // At least 1.
  size_t columns;         // Whole vectors.
  const float* keep = nullptr;
};

// Summing from zero and adding to c last makes rounding errors grow with the depth of a tile, and
// hardly with the number of tiles.
template <size_t kRows, size_t kVectors>
HWY_INLINE void MultiplyPanel(const Product& product, size_t column) {
  const FloatTag d;
  Floats sums[kRows][kVectors];
  HWY_UNROLL(8)
  for (size_t r = 0; r < kRows; ++r) {
    HWY_UNROLL(4)
    for (size_t v = 0; v < kVectors; ++v) sums[r][v] = hn::Zero(d);
  }
  size_t k = 0;
  do {
    Floats b[kVectors];
    HWY_UNROLL(4)
    for (size_t v = 0; v < kVectors; ++v) b[v] = hn::LoadU(d, product.b[k] + column + v * kLanes);
    HWY_UNROLL(8)
    for (size_t r = 0; r < kRows; ++r) {
      const Floats a = hn::Set(d, product.a[r][k]);
      HWY_UNROLL(4)
      for (size_t v = 0; v < kVectors; ++v) sums[r][v] = hn::MulAdd(a, b[v], sums[r][v]);
    }
  } while (++k < product.depth);
  HWY_UNROLL(8)
  for (size_t r = 0; r < kRows; ++r) {
    HWY_UNROLL(4)
    for (size_t v = 0; v < kVectors; ++v) {
      float* c = product.c[r] + column + v * kLanes;
      Floats sum = sums[r][v];
      if (product.keep) sum = hn::MulAdd(hn::Set(d, product.keep[r]), hn::LoadU(d, c), sum);
      hn::StoreU(sum, d, c);
    }
  }
}

// `product` is a copy so that the compiler knows that no store changes it.
template <size_t kRows = kStripRows>
HWY_NOINLINE void Multiply(const Product product) {
  if constexpr (kRows > 1) {
    if (product.rows < kRows) return Multiply<kRows - 1>(product);
  }
  // The sums, a row of b and an element of a must fit the registers.
  constexpr size_t kWidest = (kRows + 1) * 4 < HWY_REGISTERS ? 4 : 2;
  size_t column = 0;
  for (; column + kWidest * kLanes <= product.columns; column += kWidest * kLanes) {
    MultiplyPanel<kRows, kWidest>(product, column);
  }
  if (kWidest > 2 && column + 2 * kLanes <= product.columns) {
    MultiplyPanel<kRows, 2>(product, column);
    column += 2 * kLanes;
  }
  if (column < product.columns) MultiplyPanel<kRows, 1>(product, column);
}

// Keys are transposed and reduced four at a time, which every target can do within 128 bits.
inline constexpr size_t kQuad = 4;
using QuadTag = hn::FixedTag<float, kQuad>;

// Transposes the 4 x 4 matrix in each 128 bits of `rows`.
template <class Tag>
HWY_INLINE void TransposeQuads(Tag d, hn::Vec<Tag> (&rows)[kQuad]) {
  const auto low02 = hn::InterleaveLower(d, rows[0], rows[2]);
  const auto low13 = hn::InterleaveLower(d, rows[1], rows[3]);
  const auto high02 = hn::InterleaveUpper(d, rows[0], rows[2]);
  const auto high13 = hn::InterleaveUpper(d, rows[1], rows[3]);
  rows[0] = hn::InterleaveLower(d, low02, low13);
  rows[1] = hn::InterleaveUpper(d, low02, low13);
  rows[2] = hn::InterleaveLower(d, high02, high13);
  rows[3] = hn::InterleaveUpper(d, high02, high13);
}

// A quad from every fourth of `rows`.
template <class Tag>
HWY_INLINE hn::Vec<Tag> LoadQuads(Tag d, const float* const* rows, size_t column) {
  if constexpr (hn::MaxLanes(Tag()) == kQuad) {
    return hn::LoadU(d, *rows + column);
  } else {
    const hn::Half<Tag> half;
    return hn::Combine(d, LoadQuads(half, rows + hn::MaxLanes(half), column),
                       LoadQuads(half, rows, column));
  }
}

// Fills `to` up to whole vectors, with copies of the last row. `columns` is whole vectors.
inline void Transpose(Matrix<const float> from, size_t rows, size_t columns, Matrix<float> to) {
  const FloatTag d;
  for (size_t row = 0; row < rows; row += kLanes) {
    const float* band[kLanes];
    for (size_t i = 0; i < kLanes; ++i) band[i] = from[std::min(row + i, rows - 1)];
    for (size_t column = 0; column < columns; column += kQuad) {
      Floats quads[kQuad];
      for (size_t i = 0; i < kQuad; ++i) quads[i] = LoadQuads(d, band + i, column);
      TransposeQuads(d, quads);
      for (size_t i = 0; i < kQuad; ++i) hn::StoreU(quads[i], d, to[column + i] + row);
    }
  }
}

template <class Tag>
HWY_INLINE hn::Vec<QuadTag> SumOfQuads(Tag, hn::Vec<Tag> quads) {
  if constexpr (hn::MaxLanes(Tag()) == kQuad) {
    return quads;
  } else {
    const hn::Half<Tag> half;
    return SumOfQuads(half, hn::Add(hn::LowerHalf(half, quads), hn::UpperHalf(half, quads)));
  }
}

template <size_t kRows>
HWY_INLINE void DotQuad(Matrix<const float> a, const float* const (&b)[kQuad], size_t depth,
                        Matrix<float> c) {
  const FloatTag d;
  Floats sums[kRows][kQuad];
  for (auto& row : sums) {
    for (Floats& sum : row) sum = hn::Zero(d);
  }
  size_t k = 0;
  do {
    for (size_t i = 0; i < kQuad; ++i) {
      const Floats key = hn::LoadU(d, b[i] + k);
      for (size_t r = 0; r < kRows; ++r) {
        sums[r][i] = hn::MulAdd(hn::LoadU(d, a[r] + k), key, sums[r][i]);
      }
    }
  } while ((k += kLanes) < depth);
  for (size_t r = 0; r < kRows; ++r) {
    TransposeQuads(d, sums[r]);
    const Floats quads = hn::Add(hn::Add(sums[r][0], sums[r][1]), hn::Add(sums[r][2], sums[r][3]));
    hn::StoreU(SumOfQuads(d, quads), QuadTag(), c[r]);
  }
}

// c[r][j] = a[r] . b[j], for rows too few to pay for transposing b. Fills c up to whole quads.
// `depth` is whole vectors.
inline void DotProducts(Matrix<const float> a, size_t rows, Matrix<const float> b, size_t columns,
                        size_t depth, Matrix<float> c) {
  for (size_t column = 0; column < columns; column += kQuad) {
    const float* quad[kQuad];
    for (size_t i = 0; i < kQuad; ++i) quad[i] = b[std::min(column + i, columns - 1)];
    size_t r = 0;
    for (; r + 2 <= rows; r += 2) DotQuad<2>(a.From(r, 0), quad, depth, c.From(r, column));
    if (r < rows) DotQuad<1>(a.From(r, 0), quad, depth, c.From(r, column));
  }
}

}  // namespace sidewarp::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SIDEWARP_KERNELS_CPU_ATTENTION_PRODUCTS_INL_H_
