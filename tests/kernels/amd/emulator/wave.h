// kernels/wave/primitives.h on the emulator of AMD GPUs.
#ifndef SIDEWARP_TESTS_KERNELS_AMD_EMULATOR_WAVE_H_
#define SIDEWARP_TESTS_KERNELS_AMD_EMULATOR_WAVE_H_
#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <utility>

#include "sidewarp/narrow_float.h"
#include "tests/kernels/amd/emulator/lane.h"
#include "tests/kernels/amd/emulator/matrix_core.h"

// The tag keeps these functions apart from those of the emulator of NVIDIA's warps, in a program
// that holds both.
#define SW_WAVE_FN __attribute__((abi_tag("amd"))) inline

namespace sidewarp::kernels::wave {
inline constexpr int kWaveSize = testing::amd::kLanes;
}  // namespace sidewarp::kernels::wave

#include "kernels/wave/primitives.h"

namespace sidewarp::kernels::wave {

inline int ThreadIndex() { return testing::amd::lane::ThreadIndex(); }
inline int BlockIndex() { return testing::amd::lane::BlockIndex(); }

inline void BlockBarrier() { testing::amd::lane::BlockBarrier(); }
inline void WaveBarrier() {
  testing::amd::lane::MeetWave([](void* const*) {}, nullptr);
}
inline uint64_t Ballot(bool vote) {
  uint64_t votes = vote ? 1 : 0;
  testing::amd::lane::Together<[](auto of) {
    uint64_t all = 0;
    for (int lane = 0; lane < kWaveSize; ++lane) all |= of(lane) << lane;
    for (int lane = 0; lane < kWaveSize; ++lane) of(lane) = all;
  }>(votes);
  return votes;
}

template <class T>
T Shuffle(T value, int from_lane) {
  struct {
    T given;
    int from;
    T taken;
  } own = {value, from_lane & (kWaveSize - 1), {}};
  testing::amd::lane::Together<[](auto of) {
    for (int lane = 0; lane < kWaveSize; ++lane) of(lane).taken = of(of(lane).from).given;
  }>(own);
  return own.taken;
}

inline void ScheduleBarrier() {}

inline int CountOnes(uint64_t bits) { return std::popcount(bits); }
inline int LowestOne(uint64_t bits) { return std::countr_zero(bits); }

template <class T>
SW_WAVE_FN T& Reached(T* address) {
  testing::amd::lane::CheckReach(address, sizeof(T));
  return *address;
}

template <class T>
T LoadReadOnly(const T* from) {
  return Reached(from);
}
inline void Prefetch(const void*) {}
inline void Touch(const void*) {}
template <class T>
void StoreStreaming(T* to, T value) {
  Reached(to) = value;
}

inline uint64_t AtomicAdd(uint64_t* to, uint64_t value) {
  return std::exchange(*to, Reached(to) + value);
}
inline uint64_t AtomicSwap(uint64_t* to, uint64_t value) {
  return std::exchange(Reached(to), value);
}
inline uint64_t AtomicCompareAndSwap(uint64_t* to, uint64_t expected, uint64_t value) {
  return std::exchange(*to, Reached(to) == expected ? value : *to);
}
inline void AtomicMin(uint64_t* to, uint64_t value) { *to = std::min(Reached(to), value); }

inline void DeviceFence() {}
inline void SystemFence() { __atomic_thread_fence(__ATOMIC_SEQ_CST); }

inline float MulAdd(float a, float b, float c) { return std::fma(a, b, c); }
inline float SquareRoot(float value) { return std::sqrt(value); }
inline float MaxOrNan(float a, float b) { return std::isunordered(a, b) ? NAN : std::fmax(a, b); }

inline Vector<float, 2> UnpackFloat16(uint32_t pair) {
  return {{testing::amd::WidenFloat16(pair), testing::amd::WidenFloat16(pair >> 16)}};
}
inline uint32_t PackFloat16(float first, float second) {
  return FloatToFloat16(first) | uint32_t{FloatToFloat16(second)} << 16;
}
inline uint32_t PackBFloat16(float first, float second) {
  return FloatToBFloat16(first) | uint32_t{FloatToBFloat16(second)} << 16;
}
inline float FloatFromBits(uint32_t bits) { return std::bit_cast<float>(bits); }

}  // namespace sidewarp::kernels::wave

#endif  // SIDEWARP_TESTS_KERNELS_AMD_EMULATOR_WAVE_H_
