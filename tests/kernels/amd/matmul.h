// What the kernels of matmul.hip take.
#ifndef SIDEWARP_TESTS_KERNELS_AMD_MATMUL_H_
#define SIDEWARP_TESTS_KERNELS_AMD_MATMUL_H_
#include <cstddef>

namespace sidewarp::testing::amd {

// A block takes a square of the result, and so much of the depth at a time.
inline constexpr int kMatmulSide = 256;
inline constexpr int kMatmulStep = 32;

// c = a times the transpose of b. All are dense, and their sizes are multiples of the above.
struct MatmulArguments {
  const std::byte* a;  // bfloat16 [rows, depth]
  const std::byte* b;  // bfloat16 [columns, depth]
  std::byte* c;        // float32 [rows, columns]
  int rows;
  int columns;
  int depth;
};

}  // namespace sidewarp::testing::amd

#endif  // SIDEWARP_TESTS_KERNELS_AMD_MATMUL_H_
