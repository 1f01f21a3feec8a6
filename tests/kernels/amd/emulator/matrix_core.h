// The MFMA instructions, by the layouts that AMD's instruction set manuals give.
#ifndef SIDEWARP_TESTS_KERNELS_AMD_EMULATOR_MATRIX_CORE_H_
#define SIDEWARP_TESTS_KERNELS_AMD_EMULATOR_MATRIX_CORE_H_
#include <cstdint>

#include "sidewarp/dtype.h"

namespace sidewarp::testing::amd {

struct MfmaOperands {
  uint32_t a[4];  // Four elements, the first in the low bits.
  uint32_t b[4];
  float c[4];
};

// A WaveOperation on MfmaOperands. For float32 it is four 16x16x4 instructions, one an element.
template <DType kType>
void MultiplyMatrices(void* const* operands);

// Quicker than Float16ToFloat, which is a call into the compiler's library.
float WidenFloat16(uint16_t bits);

}  // namespace sidewarp::testing::amd

#endif  // SIDEWARP_TESTS_KERNELS_AMD_EMULATOR_MATRIX_CORE_H_
