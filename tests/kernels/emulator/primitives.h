// The primitives of the mma.sync kernel on the emulator, by the layouts that the PTX manual gives.
#ifndef SIDEWARP_TESTS_KERNELS_EMULATOR_PRIMITIVES_H_
#define SIDEWARP_TESTS_KERNELS_EMULATOR_PRIMITIVES_H_
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <utility>

#include "absl/log/check.h"
#include "sidewarp/narrow_float.h"
#include "tests/kernels/emulator/grid.h"

#define SW_WAVE_FN inline

namespace sidewarp::kernels::wave {
inline constexpr int kWaveSize = testing::emulator::kLanes;
}  // namespace sidewarp::kernels::wave

#include "kernels/cuda/mma/primitives.h"

namespace sidewarp::kernels::wave {

namespace emulator = testing::emulator;

inline int ThreadIndex() { return emulator::ThreadIndex(); }
inline int BlockIndex() { return emulator::BlockIndex(); }
inline void BlockBarrier() { emulator::BlockBarrier(); }
inline void WaveBarrier() { Ballot(false); }

inline uint64_t Ballot(bool vote) {
  uint64_t votes = vote ? 1 : 0;
  emulator::Together<[](auto of) {
    uint64_t all = 0;
    for (int lane = 0; lane < kWaveSize; ++lane) all |= of(lane) << lane;
    for (int lane = 0; lane < kWaveSize; ++lane) of(lane) = all;
  }>(votes);
  return votes;
}

inline uint64_t AtomicAdd(uint64_t* to, uint64_t value) { return std::exchange(*to, *to + value); }
inline void DeviceFence() {}
inline void SystemFence() {}

inline int CountOnes(uint64_t bits) { return std::popcount(bits); }
inline int LowestOne(uint64_t bits) { return std::countr_zero(bits); }
inline float MulAdd(float a, float b, float c) { return std::fma(a, b, c); }
inline float FloatFromBits(uint32_t bits) { return std::bit_cast<float>(bits); }

inline Vector<float, 2> UnpackFloat16(uint32_t pair) {
  // Without F16C the conversion is a call, and this is the emulator's hottest spot.
  const auto unpack = [](uint32_t bits) {
    if ((bits & 0x7C00) == 0x7C00) return Float16ToFloat(bits);
    const float magnitude = (bits & 0x7C00) == 0 ? static_cast<float>(bits & 0x3FF) * 0x1p-24F
                                                 : FloatFromBits((bits & 0x7FFF) << 13) * 0x1p112F;
    return FloatFromBits(std::bit_cast<uint32_t>(magnitude) | (bits & 0x8000) << 16);
  };
  return {{unpack(pair & 0xFFFF), unpack(pair >> 16)}};
}
inline uint32_t PackFloat16(float first, float second) {
  return FloatToFloat16(first) | uint32_t{FloatToFloat16(second)} << 16;
}
inline uint32_t PackBFloat16(float first, float second) {
  return FloatToBFloat16(first) | uint32_t{FloatToBFloat16(second)} << 16;
}

}  // namespace sidewarp::kernels::wave

namespace sidewarp::kernels::mma {

namespace emulator = testing::emulator;

inline void CopyAsync(void* shared, const void* global, int bytes) {
  CHECK(bytes >= 0 && bytes <= 16 && reinterpret_cast<uintptr_t>(global) % 16 == 0);
  std::array<std::byte, 16> piece = {};
  if (bytes > 0) std::memcpy(piece.data(), global, bytes);
  emulator::CopyLater(shared, piece);
}
inline void CopyAsyncIf(bool wanted, void* shared, const void* global, bool zeros) {
  if (wanted) CopyAsync(shared, global, zeros ? 0 : 16);
}
inline void CommitCopies() { emulator::CommitCopies(); }
template <int kPending>
void WaitForCopies() {
  emulator::WaitForCopies(kPending);
}

inline void WaitForEarlierLaunch() {}
inline void StoreGlobal(void* global, WordPair pair) {
  CHECK(reinterpret_cast<uintptr_t>(global) % sizeof pair == 0);
  *static_cast<WordPair*>(global) = pair;
}
inline uint32_t ReleaseAndCount(uint32_t* counter) { return (*counter)++; }
inline wave::Quad LoadCoherent(const wave::Quad* from) { return *from; }

inline void ClusterBarrier() { emulator::ClusterBarrier(); }
template <class T>
const T* InClusterBlock(const T* shared, int rank) {
  return static_cast<const T*>(emulator::InClusterBlock(shared, rank));
}
inline bool AnyInBlock(bool vote) { return emulator::BlockBarrier(vote); }

inline uint32_t Shuffle(uint32_t value, int from_lane) {
  struct {
    uint32_t given;
    int from;
    uint32_t taken;
  } own = {value, from_lane, 0};
  emulator::Together<[](auto of) {
    for (int lane = 0; lane < 32; ++lane) of(lane).taken = of(of(lane).from % 32).given;
  }>(own);
  return own.taken;
}

template <bool kTransposed>
[[gnu::noinline]] Words EmulateLoadMatrices(const void* shared_row) {
  emulator::CheckSharedPiece(shared_row);
  struct {
    const uint16_t* row;
    Words loaded;
  } own = {static_cast<const uint16_t*>(shared_row), {}};
  emulator::Together<[](auto of) {
    for (int matrix = 0; matrix < 4; ++matrix) {
      const auto at = [&](int row, int column) -> uint32_t {
        return kTransposed ? of(8 * matrix + column).row[row] : of(8 * matrix + row).row[column];
      };
      for (int lane = 0; lane < 32; ++lane) {
        const int row = lane / 4, column = lane % 4 * 2;
        of(lane).loaded.at[matrix] = at(row, column) | at(row, column + 1) << 16;
      }
    }
  }>(own);
  return own.loaded;
}
inline Words LoadMatrices(const void* shared_row) { return EmulateLoadMatrices<false>(shared_row); }
inline Words LoadMatricesTransposed(const void* shared_row) {
  return EmulateLoadMatrices<true>(shared_row);
}

template <DType kType>
[[gnu::noinline]] void Mma(float (&c)[4], const Words& a, uint32_t b0, uint32_t b1) {
  struct {
    float* c;
    Words a;
    uint32_t b[2];
  } own = {c, a, {b0, b1}};
  emulator::Together<[](auto of) {
    const auto element = [](const uint32_t* words, int i) {
      return kType == DType::kFloat16 ? wave::UnpackFloat16(words[i / 2]).at[i % 2]
                                      : BFloat16ToFloat(words[i / 2] >> (i % 2 * 16));
    };
    float left[16][16], right[16][8], product[16][8] = {};
    for (int lane = 0; lane < 32; ++lane) {
      const int group = lane / 4, pair = lane % 4 * 2;
      for (int i = 0; i < 8; ++i) {
        left[group + i / 2 % 2 * 8][pair + i % 2 + i / 4 * 8] = element(of(lane).a.at, i);
      }
      for (int i = 0; i < 4; ++i) right[pair + i % 2 + i / 2 * 8][group] = element(of(lane).b, i);
    }
    for (int row = 0; row < 16; ++row) {
      for (int k = 0; k < 16; ++k) {
        for (int column = 0; column < 8; ++column) {
          product[row][column] += left[row][k] * right[k][column];
        }
      }
    }
    for (int lane = 0; lane < 32; ++lane) {
      for (int i = 0; i < 4; ++i)
        of(lane).c[i] += product[lane / 4 + i / 2 * 8][lane % 4 * 2 + i % 2];
    }
  }>(own);
}

inline uint32_t PermuteBytes(uint32_t word, uint32_t selector) {
  uint32_t permuted = 0;
  for (int i = 0; i < 4; ++i) {
    const uint32_t byte = selector >> (4 * i) & 7;
    permuted |= static_cast<uint32_t>(uint64_t{word} >> (8 * byte) & 0xFF) << (8 * i);
  }
  return permuted;
}

inline uint32_t MultiplyFloat16(uint32_t pair, uint32_t by_pair) {
  const auto a = wave::UnpackFloat16(pair), b = wave::UnpackFloat16(by_pair);
  return wave::PackFloat16(a.at[0] * b.at[0], a.at[1] * b.at[1]);
}

// As on Ampere, from a table of its answers.
inline WordPair WidenFloat8(uint32_t four) {
  static const auto kPairs = [] {
    std::array<uint32_t, 1 << 16> pairs;
    for (uint32_t two = 0; two < pairs.size(); two += 2) {
      const WordPair wide = WidenFloat8ByShifts(two | (two + 1) << 16);
      pairs[two] = wide.at[0];
      pairs[two + 1] = wide.at[1];
    }
    return pairs;
  }();
  return {{kPairs[four & 0xFFFF], kPairs[four >> 16]}};
}

inline float Exp2(float x) { return x < -126 ? 0 : std::exp2(x); }
inline uint32_t BitsOf(float x) { return std::bit_cast<uint32_t>(x); }

}  // namespace sidewarp::kernels::mma

#endif  // SIDEWARP_TESTS_KERNELS_EMULATOR_PRIMITIVES_H_
