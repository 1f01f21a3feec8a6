// LDS bank conflicts. A read goes in phases of some lanes each, and only lanes of a phase conflict.
#ifndef SIDEWARP_TESTS_KERNELS_AMD_EMULATOR_BANKS_H_
#define SIDEWARP_TESTS_KERNELS_AMD_EMULATOR_BANKS_H_
#include <array>
#include <cstdint>

namespace sidewarp::testing::amd {

inline constexpr int kLanes = 64;

// One ds_read_b64 or ds_read_b128.
struct LdsRead {
  int bytes = 0;
  std::array<uint32_t, kLanes> offsets;
};

// Cycles lost.
struct BankConflicts {
  BankConflicts& operator+=(const BankConflicts& more) {
    gfx942 += more.gfx942;
    gfx950 += more.gfx950;
    return *this;
  }
  bool operator==(const BankConflicts&) const = default;

  int64_t gfx942 = 0;
  int64_t gfx950 = 0;
};

BankConflicts CountConflicts(const LdsRead& read);

}  // namespace sidewarp::testing::amd

#endif  // SIDEWARP_TESTS_KERNELS_AMD_EMULATOR_BANKS_H_
