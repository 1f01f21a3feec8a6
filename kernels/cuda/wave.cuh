// The primitives of kernels/wave on NVIDIA GPUs.
#ifndef SIDEWARP_KERNELS_CUDA_WAVE_CUH_
#define SIDEWARP_KERNELS_CUDA_WAVE_CUH_

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#define SW_WAVE_FN __device__ __forceinline__

namespace sidewarp::kernels::wave {
inline constexpr int kWaveSize = 32;
}  // namespace sidewarp::kernels::wave

#include "kernels/wave/primitives.h"

namespace sidewarp::kernels::wave {

SW_WAVE_FN int ThreadIndex() { return static_cast<int>(threadIdx.x); }
SW_WAVE_FN int BlockIndex() { return static_cast<int>(blockIdx.x); }

SW_WAVE_FN void BlockBarrier() { __syncthreads(); }
SW_WAVE_FN void WaveBarrier() { __syncwarp(); }
SW_WAVE_FN uint64_t Ballot(bool vote) { return __ballot_sync(~0U, vote); }

template <class T>
SW_WAVE_FN T Shuffle(T value, int from_lane) {
  return __shfl_sync(~0U, value, from_lane);
}

SW_WAVE_FN void ScheduleBarrier() { __syncwarp(__activemask()); }

SW_WAVE_FN int CountOnes(uint64_t bits) { return __popcll(bits); }
SW_WAVE_FN int LowestOne(uint64_t bits) { return __ffsll(static_cast<int64_t>(bits)) - 1; }

template <class T>
SW_WAVE_FN T LoadReadOnly(const T* from) {
  if constexpr (sizeof(T) == sizeof(uint4)) {
    const uint4 words = __ldg(reinterpret_cast<const uint4*>(from));
    return {{words.x, words.y, words.z, words.w}};
  } else if constexpr (sizeof(T) == sizeof(uint2)) {
    const uint2 words = __ldg(reinterpret_cast<const uint2*>(from));
    return {{words.x, words.y}};
  } else {
    return __ldg(from);
  }
}

SW_WAVE_FN void Prefetch(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" : : "l"(address));
}

SW_WAVE_FN void Touch(const void* address) {
  uint32_t word;
  asm volatile("ld.u32 %0, [%1];" : "=r"(word) : "l"(address));
  // The assembler drops a load whose result has no use.
  if (word == 0x9E3779B9) __nanosleep(0);
}

template <class T>
SW_WAVE_FN void StoreStreaming(T* to, T value) {
  const auto* const words = reinterpret_cast<const uint32_t*>(&value);
  const size_t address = __cvta_generic_to_global(to);
  if constexpr (sizeof(T) == sizeof(uint4)) {
    asm volatile("st.global.cs.v4.b32 [%0], {%1, %2, %3, %4};"
                 :
                 : "l"(address), "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])
                 : "memory");
  } else {
    asm volatile("st.global.cs.v2.b32 [%0], {%1, %2};"
                 :
                 : "l"(address), "r"(words[0]), "r"(words[1])
                 : "memory");
  }
}

SW_WAVE_FN uint64_t AtomicSwap(uint64_t* to, uint64_t value) {
  return atomicExch(reinterpret_cast<unsigned long long*>(to), value);
}

SW_WAVE_FN uint64_t AtomicAdd(uint64_t* to, uint64_t value) {
  return atomicAdd(reinterpret_cast<unsigned long long*>(to), value);
}

SW_WAVE_FN uint64_t AtomicCompareAndSwap(uint64_t* to, uint64_t expected, uint64_t value) {
  return atomicCAS(reinterpret_cast<unsigned long long*>(to), expected, value);
}

SW_WAVE_FN void AtomicMin(uint64_t* to, uint64_t value) {
  atomicMin(reinterpret_cast<unsigned long long*>(to), value);
}

SW_WAVE_FN void DeviceFence() { __threadfence(); }
SW_WAVE_FN void SystemFence() { __threadfence_system(); }

SW_WAVE_FN float MulAdd(float a, float b, float c) { return __fmaf_rn(a, b, c); }
SW_WAVE_FN float SquareRoot(float value) { return __fsqrt_rn(value); }

SW_WAVE_FN float MaxOrNan(float a, float b) {
  float max;
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(max) : "f"(a), "f"(b));
  return max;
}

SW_WAVE_FN Vector<float, 2> UnpackFloat16(uint32_t pair) {
  const float2 floats = __half22float2(reinterpret_cast<const __half2&>(pair));
  return {{floats.x, floats.y}};
}

SW_WAVE_FN uint32_t PackFloat16(float first, float second) {
  const __half2 pair = __floats2half2_rn(first, second);
  return reinterpret_cast<const uint32_t&>(pair);
}

SW_WAVE_FN uint32_t PackBFloat16(float first, float second) {
  const __nv_bfloat162 pair = __floats2bfloat162_rn(first, second);
  return reinterpret_cast<const uint32_t&>(pair);
}

SW_WAVE_FN float FloatFromBits(uint32_t bits) { return __uint_as_float(bits); }

}  // namespace sidewarp::kernels::wave

#endif  // SIDEWARP_KERNELS_CUDA_WAVE_CUH_
