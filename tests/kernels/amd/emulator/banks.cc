#include "tests/kernels/amd/emulator/banks.h"

#include <algorithm>
#include <bit>
#include <initializer_list>

namespace sidewarp::testing::amd {
namespace {

constexpr uint32_t LanesFrom(int first, int last) {
  return static_cast<uint32_t>((uint64_t{2} << last) - (uint64_t{1} << first));
}

// The bank that is asked for the most different addresses sets the time.
int LostInPhase(const LdsRead& read, uint32_t banks, uint64_t lanes) {
  uint32_t asked[32][32];
  int counts[32] = {};
  int most = 1;
  for (; lanes != 0; lanes &= lanes - 1) {
    const uint32_t offset = read.offsets[std::countr_zero(lanes)];
    const uint32_t first_bank = offset / 4 & (banks - 1);
    uint32_t* const known = asked[first_bank / 2];
    int& count = counts[first_bank / 2];
    if (std::find(known, known + count, offset) != known + count) continue;
    known[count++] = offset;
    most = std::max(most, count);
  }
  return most - 1;
}

// The upper half of a wave has the same phases as the lower.
int Lost(const LdsRead& read, uint32_t banks, std::initializer_list<uint32_t> phases) {
  int lost = 0;
  for (const uint64_t lanes : phases) {
    lost += LostInPhase(read, banks, lanes) + LostInPhase(read, banks, lanes << 32);
  }
  return lost;
}

}  // namespace

BankConflicts CountConflicts(const LdsRead& read) {
  if (read.bytes == 8) {
    return {.gfx942 = Lost(read, 32, {LanesFrom(0, 15), LanesFrom(16, 31)}),
            .gfx950 = Lost(read, 64, {LanesFrom(0, 31)})};
  }
  return {
      .gfx942 = Lost(read, 32,
                     {LanesFrom(0, 3) | LanesFrom(20, 23), LanesFrom(4, 7) | LanesFrom(16, 19),
                      LanesFrom(8, 11) | LanesFrom(28, 31), LanesFrom(12, 15) | LanesFrom(24, 27)}),
      .gfx950 = Lost(read, 64,
                     {LanesFrom(0, 3) | LanesFrom(12, 15) | LanesFrom(20, 27),
                      LanesFrom(4, 11) | LanesFrom(16, 19) | LanesFrom(28, 31)})};
}

}  // namespace sidewarp::testing::amd
