// How the lanes of a wave share out numbers. The whole wave calls these.
#ifndef SIDEWARP_KERNELS_WAVE_UPDATE_LANES_H_
#define SIDEWARP_KERNELS_WAVE_UPDATE_LANES_H_

#include "kernels/wave/primitives.h"
#include "kernels/wave/search.h"

namespace sidewarp::kernels::wave::update {

// The number of lanes before this one that have voted.
SW_WAVE_FN int RankAmong(uint64_t votes) {
  return CountOnes(votes & ((uint64_t{1} << LaneIndex()) - 1));
}

// Takes `count` of a counter's numbers for the wave, and returns the first.
SW_WAVE_FN int TakeNumbers(uint64_t& counter, int count) {
  return Shuffle(LaneIndex() == 0 ? static_cast<int>(AtomicAdd(&counter, count)) : 0, 0);
}

}  // namespace sidewarp::kernels::wave::update

#endif  // SIDEWARP_KERNELS_WAVE_UPDATE_LANES_H_
