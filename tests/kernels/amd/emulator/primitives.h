// kernels/hip/primitives.h on the emulator. Include that instead.
#ifndef SIDEWARP_TESTS_KERNELS_AMD_EMULATOR_PRIMITIVES_H_
#define SIDEWARP_TESTS_KERNELS_AMD_EMULATOR_PRIMITIVES_H_
#include <cmath>
#include <cstring>
#include <type_traits>

#include "tests/kernels/amd/emulator/wave.h"

namespace sidewarp::kernels::hip {

template <DType kType>
[[gnu::noinline]] SW_WAVE_FN Sums Mfma(const Fragment<kType>& a, const Fragment<kType>& b, Sums c) {
  testing::amd::MfmaOperands own;
  std::memcpy(own.a, &a, sizeof a);
  std::memcpy(own.b, &b, sizeof b);
  std::memcpy(own.c, &c, sizeof c);
  testing::amd::lane::MeetWave(testing::amd::MultiplyMatrices<kType>, &own);
  std::memcpy(&c, own.c, sizeof c);
  return c;
}

template <class T>
SW_WAVE_FN T LoadGlobal(const std::byte* from) {
  testing::amd::lane::CheckReach(from, sizeof(T));
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class T>
SW_WAVE_FN void StoreGlobal(std::byte* to, T value) {
  testing::amd::lane::CheckReach(to, sizeof(T));
  std::memcpy(to, &value, sizeof value);
}

template <class T>
SW_WAVE_FN T ReadLds(const std::byte* from) {
  static_assert(sizeof(T) == 8 || sizeof(T) == 16);
  testing::amd::lane::NoteLdsRead(from, sizeof(T));
  return LoadGlobal<T>(from);
}

SW_WAVE_FN void StartCopyToLds(std::byte* to, const std::byte* from) {
  testing::amd::lane::StartCopy(to, LoadGlobal<uint32_t>(from));
}
SW_WAVE_FN void WaitForCopies() { testing::amd::lane::FinishCopies(); }

template <class T>
T Agreed(T value) {
  struct {
    T value;
    bool agrees;
  } own = {value, false};
  testing::amd::lane::Together<[](auto of) {
    for (int lane = 0; lane < wave::kWaveSize; ++lane) {
      of(lane).agrees = of(lane).value == of(0).value;
    }
  }>(own);
  if (!own.agrees) testing::amd::lane::Fail("divergence: a uniform value differs between lanes");
  return value;
}
SW_WAVE_FN int Uniform(int value) { return Agreed(value); }
template <class T>
SW_WAVE_FN const T* Constant(const T* pointer) {
  return static_cast<const T*>(Agreed<const void*>(pointer));
}

template <class T>
SW_WAVE_FN T Pinned(T value) {
  return value;
}
template <int kLevel>
SW_WAVE_FN void SetPriority() {}

SW_WAVE_FN uint32_t PermuteBytes(uint32_t high, uint32_t low, uint32_t selector) {
  const uint64_t both = uint64_t{high} << 32 | low;
  const auto pick = [&](int i) {
    return static_cast<uint32_t>(both >> 8 * (selector >> 8 * i & 7) & 0xFF) << 8 * i;
  };
  return pick(0) | pick(1) | pick(2) | pick(3);
}

SW_WAVE_FN float Exp2(float x) { return x < -126 ? 0 : std::exp2(x); }
SW_WAVE_FN float Log2(float x) { return std::log2(std::fabs(x) < 0x1p-126F ? 0 : x); }

template <auto kFunction>
constexpr testing::amd::EmulatedKernel Emulate(std::string_view name, int threads) {
  using Arguments = typename Signature<decltype(kFunction)>::Arguments;
  using Lds = typename Signature<decltype(kFunction)>::Lds;
  if constexpr (std::is_void_v<Lds>) {
    return {name, threads, sizeof(Arguments), 0, [](const void* argument, std::byte*) {
              kFunction(*static_cast<const Arguments*>(argument));
            }};
  } else {
    return {name, threads, sizeof(Arguments), sizeof(Lds),
            [](const void* argument, std::byte* lds) {
              kFunction(*static_cast<const Arguments*>(argument), *reinterpret_cast<Lds*>(lds));
            }};
  }
}

}  // namespace sidewarp::kernels::hip

#define SW_HIP_KERNEL_WITH_OCCUPANCY(name, threads, least_waves_per_simd, function)             \
  [[maybe_unused]] static const bool name##_is_registered = ::sidewarp::testing::amd::Register( \
      ::sidewarp::kernels::hip::Emulate<&(function)>(#name, threads))

#endif  // SIDEWARP_TESTS_KERNELS_AMD_EMULATOR_PRIMITIVES_H_
