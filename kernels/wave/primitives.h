// All that a kernel in kernels/wave asks of a GPU.
//
// A backend defines SW_WAVE_FN, the qualifiers of an inlined device function, and kWaveSize. Then
// it includes this file, defines these functions, and includes the kernels that it wants.
#ifndef SIDEWARP_KERNELS_WAVE_PRIMITIVES_H_
#define SIDEWARP_KERNELS_WAVE_PRIMITIVES_H_

#ifndef SW_WAVE_FN
#error "Include a backend's primitives first, such as kernels/cuda/wave.cuh."
#endif

#include <cstdint>

namespace sidewarp::kernels::wave {

static_assert(kWaveSize == 32 || kWaveSize == 64);

// The most that a thread moves with one instruction.
template <class T, int kCount>
struct alignas(sizeof(T) * kCount) Vector {
  T at[kCount];
};

using Quad = Vector<float, 4>;

// Blocks and grids have one dimension.
SW_WAVE_FN int ThreadIndex();
SW_WAVE_FN int BlockIndex();

// Every thread of the block, or of the wave, must call these together. The barriers also order
// its use of shared memory.
SW_WAVE_FN void BlockBarrier();
SW_WAVE_FN void WaveBarrier();
SW_WAVE_FN uint64_t Ballot(bool vote);  // Bit i is lane i's vote.
// The `value` of another lane. T has 4 bytes.
template <class T>
SW_WAVE_FN T Shuffle(T value, int from_lane);

// Keeps the compiler from moving instructions across it. Any thread may call it alone.
SW_WAVE_FN void ScheduleBarrier();

SW_WAVE_FN int CountOnes(uint64_t bits);
SW_WAVE_FN int LowestOne(uint64_t bits);  // REQUIRES: bits != 0.

// Loads device memory that does not change during the launch. T has 1, 2, 4, 8 or 16 bytes.
template <class T>
SW_WAVE_FN T LoadReadOnly(const T* from);
// Starts bringing the kPrefetchBytes around `address` nearer. It may do nothing.
inline constexpr int kPrefetchBytes = 128;
SW_WAVE_FN void Prefetch(const void* address);
// Likewise for the aligned word at `address`, into the cache that is nearest to the block.
SW_WAVE_FN void Touch(const void* address);
// Stores what the launch will not read, so caches need not keep it. T has 8 or 16 bytes.
template <class T>
SW_WAVE_FN void StoreStreaming(T* to, T value);

// Atomic among the launch's threads, on shared, device or registered host memory. What they
// return is the old value.
SW_WAVE_FN uint64_t AtomicAdd(uint64_t* to, uint64_t value);
SW_WAVE_FN uint64_t AtomicSwap(uint64_t* to, uint64_t value);
SW_WAVE_FN uint64_t AtomicCompareAndSwap(uint64_t* to, uint64_t expected, uint64_t value);
SW_WAVE_FN void AtomicMin(uint64_t* to, uint64_t value);

// Order the thread's use of memory as the device sees it, or as the host does too.
SW_WAVE_FN void DeviceFence();
SW_WAVE_FN void SystemFence();

SW_WAVE_FN float MulAdd(float a, float b, float c);  // Rounded once.
SW_WAVE_FN float SquareRoot(float value);
SW_WAVE_FN float MaxOrNan(float a, float b);  // NaN if either is.

// A pair of 16-bit floats has its first in the low bits. Narrowing rounds to the nearest even.
SW_WAVE_FN Vector<float, 2> UnpackFloat16(uint32_t pair);
SW_WAVE_FN uint32_t PackFloat16(float first, float second);
SW_WAVE_FN uint32_t PackBFloat16(float first, float second);
SW_WAVE_FN float FloatFromBits(uint32_t bits);

}  // namespace sidewarp::kernels::wave

#endif  // SIDEWARP_KERNELS_WAVE_PRIMITIVES_H_
