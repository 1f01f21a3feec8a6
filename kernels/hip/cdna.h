// kernels/hip/primitives.h on gfx90a, gfx942 and gfx950. Include that instead.
//
// All are builtins. Around inline assembly the compiler would leave out the wait states that an
// MFMA result needs, and the waits for loads.
#ifndef SIDEWARP_KERNELS_HIP_CDNA_H_
#define SIDEWARP_KERNELS_HIP_CDNA_H_
#include <bit>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "kernels/hip/wave.h"

// NOLINTBEGIN(google-readability-casting): no other cast changes an address space.
namespace sidewarp::kernels::hip {
namespace cdna {

template <class T, int kCount>
using Vector = T __attribute__((ext_vector_type(kCount)));

// What one instruction moves for a T.
template <class T>
using Bits = std::conditional_t<
    sizeof(T) == 1, uint8_t,
    std::conditional_t<sizeof(T) == 2, uint16_t, Vector<uint32_t, (sizeof(T) + 3) / 4>>>;

template <class T>
struct [[gnu::packed]] Unaligned {
  Bits<T> bits;
};

// Through a pointer of no address space, an access would count as one to LDS as well.
template <class T>
using InGlobal = T __attribute__((address_space(1)));
template <class T>
using InLds = T __attribute__((address_space(3)));
template <class T>
using InConstant = T __attribute__((address_space(4)));

// It reads the argument in place. Its parameter would be copied to scratch memory if indexed.
template <auto kFunction>
SW_WAVE_FN void Enter() {
  using Arguments = typename Signature<decltype(kFunction)>::Arguments;
  using Lds = typename Signature<decltype(kFunction)>::Lds;
  const Arguments& arguments = *(const Arguments*)__builtin_amdgcn_kernarg_segment_ptr();
  if constexpr (std::is_void_v<Lds>) {
    kFunction(arguments);
  } else {
    // As bytes, since LDS cannot run a member's initialiser.
    alignas(Lds) __attribute__((shared)) std::byte lds[sizeof(Lds)];
    kFunction(arguments, *reinterpret_cast<Lds*>(lds));
  }
}

}  // namespace cdna

template <DType kType>
SW_WAVE_FN Sums Mfma(const Fragment<kType>& a, const Fragment<kType>& b, Sums c) {
  if constexpr (kType == DType::kBFloat16) {
    using Operand = cdna::Vector<int16_t, 4>;
    return __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(std::bit_cast<Operand>(a),
                                                     std::bit_cast<Operand>(b), c, 0, 0, 0);
  } else if constexpr (kType == DType::kFloat16) {
    using Operand = cdna::Vector<_Float16, 4>;
    return __builtin_amdgcn_mfma_f32_16x16x16f16(std::bit_cast<Operand>(a),
                                                 std::bit_cast<Operand>(b), c, 0, 0, 0);
  } else {
    static_assert(kType == DType::kFloat32);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      c = __builtin_amdgcn_mfma_f32_16x16x4f32(std::bit_cast<float>(a.words[i]),
                                               std::bit_cast<float>(b.words[i]), c, 0, 0, 0);
    }
    return c;
  }
}

template <class T>
SW_WAVE_FN T ReadLds(const std::byte* from) {
  return std::bit_cast<T>(*reinterpret_cast<const cdna::Bits<T>*>(from));
}

SW_WAVE_FN void StartCopyToLds(std::byte* to, const std::byte* from) {
  __builtin_amdgcn_global_load_lds((cdna::InGlobal<void>*)from, (cdna::InLds<void>*)to, 4, 0, 0);
}

SW_WAVE_FN void WaitForCopies() {
  constexpr int kOnlyVmcntIsZero = 0x0F70;
  __builtin_amdgcn_s_waitcnt(kOnlyVmcntIsZero);
}

template <class T>
SW_WAVE_FN T LoadGlobal(const std::byte* from) {
  const cdna::Bits<T> bits = ((const cdna::InGlobal<cdna::Unaligned<T>>*)from)->bits;
  return std::bit_cast<T>(bits);
}

template <class T>
SW_WAVE_FN void StoreGlobal(std::byte* to, T value) {
  ((cdna::InGlobal<cdna::Unaligned<T>>*)to)->bits = std::bit_cast<cdna::Bits<T>>(value);
}

SW_WAVE_FN int Uniform(int value) { return __builtin_amdgcn_readfirstlane(value); }

template <class T>
SW_WAVE_FN const T* Constant(const T* pointer) {
  // A cast there and back would be dropped.
  const auto address = reinterpret_cast<uint64_t>(pointer);
  const uint64_t low = static_cast<uint32_t>(Uniform(address)), high = Uniform(address >> 32);
  return (const T*)(const cdna::InConstant<T>*)(high << 32 | low);
}

// This is assembly, but has no instruction.
template <class T>
SW_WAVE_FN T Pinned(T value) {
  asm volatile("" : "+v"(value));
  return value;
}

template <int kLevel>
SW_WAVE_FN void SetPriority() {
  __builtin_amdgcn_s_setprio(kLevel);
}

SW_WAVE_FN uint32_t PermuteBytes(uint32_t high, uint32_t low, uint32_t selector) {
  return __builtin_amdgcn_perm(high, low, selector);
}

SW_WAVE_FN float Exp2(float x) { return __builtin_amdgcn_exp2f(x); }
SW_WAVE_FN float Log2(float x) { return __builtin_amdgcn_logf(x); }

}  // namespace sidewarp::kernels::hip
// NOLINTEND(google-readability-casting)

#define SW_HIP_KERNEL_WITH_OCCUPANCY(name, threads, least_waves_per_simd, function) \
  extern "C" __attribute__((global, amdgpu_flat_work_group_size(threads, threads),  \
                            amdgpu_waves_per_eu(least_waves_per_simd))) void        \
  name(::sidewarp::kernels::hip::Signature<decltype(&(function))>::Arguments) {     \
    ::sidewarp::kernels::hip::cdna::Enter<&(function)>();                           \
  }                                                                                 \
  static_assert((threads) % ::sidewarp::kernels::wave::kWaveSize == 0)

#endif  // SIDEWARP_KERNELS_HIP_CDNA_H_
