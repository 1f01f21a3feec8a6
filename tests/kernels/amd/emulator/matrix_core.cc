#include "tests/kernels/amd/emulator/matrix_core.h"

#include <array>
#include <bit>
#include <cmath>

#include "sidewarp/narrow_float.h"
#include "tests/kernels/amd/emulator/banks.h"

namespace sidewarp::testing::amd {
namespace {

using Matrix = float[16][16];

const auto kFloat16Values = [] {
  std::array<float, 1 << 16> values;
  for (size_t bits = 0; bits < values.size(); ++bits) values[bits] = Float16ToFloat(bits);
  return values;
}();

template <DType kType>
float ElementOf(const uint32_t* words, int e) {
  if (kType == DType::kFloat32) return std::bit_cast<float>(words[e]);
  const auto bits = static_cast<uint16_t>(words[e / 2] >> (e % 2 * 16));
  return kType == DType::kFloat16 ? kFloat16Values[bits] : BFloat16ToFloat(bits);
}

[[gnu::target_clones("fma", "default")]] void AddProduct(const Matrix& __restrict a,
                                                         const Matrix& __restrict b,
                                                         Matrix& __restrict d) {
  for (int k = 0; k < 16; ++k) {
    for (int i = 0; i < 16; ++i) {
      for (int j = 0; j < 16; ++j) d[i][j] = std::fma(a[i][k], b[k][j], d[i][j]);
    }
  }
}

}  // namespace

template <DType kType>
void MultiplyMatrices(void* const* operands) {
  Matrix a, b, d;
  for (int lane = 0; lane < kLanes; ++lane) {
    const auto& own = *static_cast<const MfmaOperands*>(operands[lane]);
    for (int e = 0; e < 4; ++e) {
      const int k = kType == DType::kFloat32 ? 4 * e + lane / 16 : 4 * (lane / 16) + e;
      a[lane % 16][k] = ElementOf<kType>(own.a, e);
      b[k][lane % 16] = ElementOf<kType>(own.b, e);
      d[4 * (lane / 16) + e][lane % 16] = own.c[e];
    }
  }
  AddProduct(a, b, d);
  for (int lane = 0; lane < kLanes; ++lane) {
    auto& own = *static_cast<MfmaOperands*>(operands[lane]);
    for (int r = 0; r < 4; ++r) own.c[r] = d[4 * (lane / 16) + r][lane % 16];
  }
}

template void MultiplyMatrices<DType::kFloat32>(void* const*);
template void MultiplyMatrices<DType::kFloat16>(void* const*);
template void MultiplyMatrices<DType::kBFloat16>(void* const*);

float WidenFloat16(uint16_t bits) { return kFloat16Values[bits]; }

}  // namespace sidewarp::testing::amd
