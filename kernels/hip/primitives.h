// What a kernel asks of an AMD GPU, beyond kernels/wave/primitives.h. Most are one instruction.
//
// kernels/hip/cdna.h defines them for the hardware, and SW_HIP_PRIMITIVES may name a header that
// does so instead. Either also defines, for use outside any function:
//
//   SW_HIP_KERNEL(name, threads, function)
//   SW_HIP_KERNEL_WITH_OCCUPANCY(name, threads, least_waves_per_simd, function)
//
// `function` takes (const Arguments&) or (const Arguments&, Lds&). Lds is all of a block's LDS.
#ifndef SIDEWARP_KERNELS_HIP_PRIMITIVES_H_
#define SIDEWARP_KERNELS_HIP_PRIMITIVES_H_
#include <cstddef>
#include <cstdint>

#include "sidewarp/dtype.h"

namespace sidewarp::kernels::hip {

// The side of the matrices that Mfma multiplies.
inline constexpr int kMfmaSide = 16;

// As they lie in memory.
template <DType kType, int kCount>
struct Elements {
  static constexpr int kBits = 8 * SizeOf(kType);
  static constexpr int kWords = kCount * kBits / 32;

  uint32_t words[kWords];
};

// Lane l's part of a matrix: row l % 16, and the four columns from 4 * (l / 16) on.
template <DType kType>
using Fragment = Elements<kType, 4>;

// Lane l's part of a product: the four rows from 4 * (l / 16) on, and column l % 16.
using Sums = float __attribute__((vector_size(16)));

// What a kernel's function takes.
template <class Function>
struct Signature;
template <class A, class L>
struct Signature<void (*)(const A&, L&)> {
  using Arguments = A;
  using Lds = L;
};
template <class A>
struct Signature<void (*)(const A&)> {
  using Arguments = A;
  using Lds = void;
};

}  // namespace sidewarp::kernels::hip

#ifdef SW_HIP_PRIMITIVES
#include SW_HIP_PRIMITIVES
#else
#include "kernels/hip/cdna.h"
#endif

#define SW_HIP_KERNEL(name, threads, function) \
  SW_HIP_KERNEL_WITH_OCCUPANCY(name, threads, 1, function)

namespace sidewarp::kernels::hip {

// The whole wave must call these together.

// c + a times the transpose of b. kType is float32, float16 or bfloat16.
template <DType kType>
SW_WAVE_FN Sums Mfma(const Fragment<kType>& a, const Fragment<kType>& b, Sums c);
using wave::Shuffle;

// T has 8 or 16 bytes, and is aligned to that.
template <class T>
SW_WAVE_FN T ReadLds(const std::byte* from);
// Starts copying four bytes to `to + 4 * lane`, past the registers. `to` is the same in all lanes.
SW_WAVE_FN void StartCopyToLds(std::byte* to, const std::byte* from);
// Waits for the wave's own copies, and all its other loads. No barrier does that.
SW_WAVE_FN void WaitForCopies();

// These promise that all lanes give the same, which can then live in scalar registers. What
// Constant points to must not change during the launch.
SW_WAVE_FN int Uniform(int value);
template <class T>
SW_WAVE_FN const T* Constant(const T* pointer);

// Any lane may call the rest alone.

// Memory outside LDS, at any alignment. T has 1, 2, 4, 8 or 16 bytes.
template <class T>
SW_WAVE_FN T LoadGlobal(const std::byte* from);
template <class T>
SW_WAVE_FN void StoreGlobal(std::byte* to, T value);

// Returns a word as it is. The compiler computes it no later than here, and what follows from it no
// earlier, either of which would hold more registers. REQUIRES: it is not an MFMA's result.
template <class T>
SW_WAVE_FN T Pinned(T value);

// From 0 to 3. Of the waves on a SIMD, a higher one issues first.
template <int kLevel>
SW_WAVE_FN void SetPriority();

// Byte i of the result is the one that byte i of `selector` picks: 0 to 3 of low, 4 to 7 of high.
SW_WAVE_FN uint32_t PermuteBytes(uint32_t high, uint32_t low, uint32_t selector);

// Within one unit in the last place. They take subnormal numbers for 0, and give none.
SW_WAVE_FN float Exp2(float x);
SW_WAVE_FN float Log2(float x);

}  // namespace sidewarp::kernels::hip

#endif  // SIDEWARP_KERNELS_HIP_PRIMITIVES_H_
