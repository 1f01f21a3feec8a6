// The primitives of kernels/wave on AMD's CDNA GPUs.
#ifndef SIDEWARP_KERNELS_HIP_WAVE_H_
#define SIDEWARP_KERNELS_HIP_WAVE_H_

#include <bit>
#include <cstddef>
#include <cstdint>

#define SW_WAVE_FN __attribute__((device, always_inline)) inline

namespace sidewarp::kernels::wave {
inline constexpr int kWaveSize = 64;
}  // namespace sidewarp::kernels::wave

#include "kernels/wave/primitives.h"

namespace sidewarp::kernels::wave {

// A type of T's size that one instruction moves.
template <class T>
struct WordsOf {
  using Type = T;
};
template <class T, int kCount>
struct WordsOf<Vector<T, kCount>> {
  using Type = T __attribute__((ext_vector_type(kCount)));
};

// The compiler takes a pointer that was loaded from memory for a flat one, which may also lead to
// LDS. Waiting for LDS then waits for those loads too.
template <class T>
using GlobalWords = __attribute__((address_space(1))) typename WordsOf<T>::Type;

SW_WAVE_FN int ThreadIndex() {
  auto index = static_cast<int>(__builtin_amdgcn_workitem_id_x());
#ifdef SW_HIP_FRESH_THREAD_INDEX
  // What follows from it is then worked out where it is used, and holds no register until there.
  asm volatile("" : "+v"(index));
  __builtin_assume(index >= 0 && index < 1024);
#endif
  return index;
}
SW_WAVE_FN int BlockIndex() { return static_cast<int>(__builtin_amdgcn_workgroup_id_x()); }

// Neither instruction is a fence by itself.
SW_WAVE_FN void BlockBarrier() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}
SW_WAVE_FN void WaveBarrier() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
  __builtin_amdgcn_wave_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}
SW_WAVE_FN uint64_t Ballot(bool vote) { return __builtin_amdgcn_ballot_w64(vote); }

template <class T>
SW_WAVE_FN T Shuffle(T value, int from_lane) {
  return std::bit_cast<T>(__builtin_amdgcn_ds_bpermute(4 * from_lane, std::bit_cast<int>(value)));
}

SW_WAVE_FN void ScheduleBarrier() { __builtin_amdgcn_sched_barrier(0); }

SW_WAVE_FN int CountOnes(uint64_t bits) { return __builtin_popcountll(bits); }
SW_WAVE_FN int LowestOne(uint64_t bits) { return __builtin_ctzll(bits); }

template <class T>
SW_WAVE_FN T LoadReadOnly(const T* from) {
  const typename WordsOf<T>::Type words =
      *reinterpret_cast<const GlobalWords<T>*>(reinterpret_cast<uintptr_t>(from));
  return std::bit_cast<T>(words);
}

// CDNA has no instruction for these.
SW_WAVE_FN void Prefetch(const void* /*address*/) {}
SW_WAVE_FN void Touch(const void* /*address*/) {}

template <class T>
SW_WAVE_FN void StoreStreaming(T* to, T value) {
  __builtin_nontemporal_store(std::bit_cast<typename WordsOf<T>::Type>(value),
                              reinterpret_cast<GlobalWords<T>*>(reinterpret_cast<uintptr_t>(to)));
}

SW_WAVE_FN uint64_t AtomicAdd(uint64_t* to, uint64_t value) {
  return __hip_atomic_fetch_add(to, value, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
}
SW_WAVE_FN uint64_t AtomicSwap(uint64_t* to, uint64_t value) {
  return __hip_atomic_exchange(to, value, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
}
SW_WAVE_FN uint64_t AtomicCompareAndSwap(uint64_t* to, uint64_t expected, uint64_t value) {
  __hip_atomic_compare_exchange_strong(to, &expected, value, __ATOMIC_RELAXED, __ATOMIC_RELAXED,
                                       __HIP_MEMORY_SCOPE_AGENT);
  return expected;
}
// PCIe carries only add, swap and compare-and-swap, so the instruction for a minimum does not work
// on host memory. At system scope the compiler uses compare-and-swap.
SW_WAVE_FN void AtomicMin(uint64_t* to, uint64_t value) {
  __hip_atomic_fetch_min(to, value, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_SYSTEM);
}

SW_WAVE_FN void DeviceFence() { __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "agent"); }
SW_WAVE_FN void SystemFence() { __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, ""); }

SW_WAVE_FN float MulAdd(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
SW_WAVE_FN float SquareRoot(float value) { return __builtin_sqrtf(value); }
SW_WAVE_FN float MaxOrNan(float a, float b) { return __builtin_elementwise_maximum(a, b); }

using Float16Pair = _Float16 __attribute__((ext_vector_type(2)));
using BFloat16Pair = __bf16 __attribute__((ext_vector_type(2)));

SW_WAVE_FN Vector<float, 2> UnpackFloat16(uint32_t pair) {
  const auto halves = std::bit_cast<Float16Pair>(pair);
  return {{static_cast<float>(halves[0]), static_cast<float>(halves[1])}};
}
SW_WAVE_FN uint32_t PackFloat16(float first, float second) {
  return std::bit_cast<uint32_t>(
      Float16Pair{static_cast<_Float16>(first), static_cast<_Float16>(second)});
}
SW_WAVE_FN uint32_t PackBFloat16(float first, float second) {
  return std::bit_cast<uint32_t>(
      BFloat16Pair{static_cast<__bf16>(first), static_cast<__bf16>(second)});
}
SW_WAVE_FN float FloatFromBits(uint32_t bits) { return std::bit_cast<float>(bits); }

}  // namespace sidewarp::kernels::wave

#endif  // SIDEWARP_KERNELS_HIP_WAVE_H_
