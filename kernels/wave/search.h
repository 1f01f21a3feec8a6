// Searches in which a wave's lanes look at different elements. The whole wave must call them, with
// the same arguments, and every lane gets the answer.
#ifndef SIDEWARP_KERNELS_WAVE_SEARCH_H_
#define SIDEWARP_KERNELS_WAVE_SEARCH_H_

#include "kernels/wave/primitives.h"

namespace sidewarp::kernels::wave {

SW_WAVE_FN int LaneIndex() { return ThreadIndex() & (kWaveSize - 1); }

// By value, as device code cannot refer to the host's constants.
template <class T>
SW_WAVE_FN T Min(T a, T b) {
  return a < b ? a : b;
}

// The first index in [begin, end) that `matches`, or `end`.
template <class Predicate>
SW_WAVE_FN int FindFirst(int begin, int end, Predicate matches) {
  for (; begin < end; begin += kWaveSize) {
    const int index = begin + LaneIndex();
    const uint64_t votes = Ballot(index < end && matches(index));
    if (votes != 0) return begin + LowestOne(votes);
  }
  return end;
}

// The index of the last entry whose first_block is at most `block`. They rise from 0. Each round
// of loads narrows the range by a factor of kWaveSize.
template <class Entry>
SW_WAVE_FN int FindOwner(const Entry* entries, int count, int block) {
  int begin = 0;
  while (count > 1) {
    const int step = (count + kWaveSize - 1) / kWaveSize;
    const int probe = LaneIndex() * step;
    const uint64_t started = Ballot(probe < count && entries[begin + probe].first_block <= block);
    const int passed = (CountOnes(started) - 1) * step;
    begin += passed;
    count = count - passed < step ? count - passed : step;
  }
  return begin;
}

}  // namespace sidewarp::kernels::wave

#endif  // SIDEWARP_KERNELS_WAVE_SEARCH_H_
