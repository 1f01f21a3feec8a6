// The kernels of one pass of the radix sort. plan.h says how they work together.
#ifndef SIDEWARP_KERNELS_HIP_SORT_PASS_H_
#define SIDEWARP_KERNELS_HIP_SORT_PASS_H_

#include <algorithm>

#include "kernels/hip/sort/plan.h"
#include "kernels/wave/primitives.h"
#include "kernels/wave/search.h"

namespace sidewarp::kernels::hip::sort {

using wave::BlockIndex;
using wave::kWaveSize;
using wave::LaneIndex;
using wave::ThreadIndex;

static_assert(kWaves * kWaveSize == kThreads);

// The sum of `value` over the lanes before this one. The whole wave calls this.
SW_WAVE_FN uint32_t SumOfEarlierLanes(uint32_t value) {
  uint32_t sum = value;
#pragma unroll
  for (int gap = 1; gap < kWaveSize; gap *= 2) {
    const uint32_t earlier = wave::Shuffle(sum, (LaneIndex() - gap) & (kWaveSize - 1));
    if (LaneIndex() >= gap) sum += earlier;
  }
  return sum - value;
}

// Likewise over the threads of the block, which all call this.
SW_WAVE_FN uint32_t SumOfEarlierThreads(uint32_t value, uint32_t (&wave_sums)[kWaves]) {
  const int own_wave = ThreadIndex() / kWaveSize;
  uint32_t sum = SumOfEarlierLanes(value);
  if (LaneIndex() == kWaveSize - 1) wave_sums[own_wave] = sum + value;
  wave::BlockBarrier();
  for (int earlier = 0; earlier < own_wave; ++earlier) sum += wave_sums[earlier];
  return sum;
}

struct Tile {
  int64_t first;
  int pairs;
};

SW_WAVE_FN Tile OwnTile(const Pass& pass) {
  const int64_t first = int64_t{BlockIndex()} * kTilePairs;
  return {first, static_cast<int>(std::min(pass.count - first, int64_t{kTilePairs}))};
}

SW_WAVE_FN uint32_t& CountOf(const Pass& pass, int digit, int tile) {
  return pass.counts[int64_t{digit} * pass.tiles + tile];
}

struct CountShared {
  uint64_t counts[kDigits];
};

SW_WAVE_FN void CountTile(const Pass& pass, CountShared& shared) {
  const Tile tile = OwnTile(pass);
  shared.counts[ThreadIndex()] = 0;
  wave::BlockBarrier();
  for (int at = ThreadIndex(); at < tile.pairs; at += kThreads) {
    const uint32_t key = wave::LoadReadOnly(pass.keys + tile.first + at);
    wave::AtomicAdd(&shared.counts[pass.DigitOf(key)], 1);
  }
  wave::BlockBarrier();
  CountOf(pass, ThreadIndex(), BlockIndex()) = static_cast<uint32_t>(shared.counts[ThreadIndex()]);
}

// A wave takes a digit, and each of its lanes a run of tiles.
SW_WAVE_FN void ScanDigit(const Pass& pass) {
  const int digit = BlockIndex() * kWaves + ThreadIndex() / kWaveSize;
  const int share = (pass.tiles + kWaveSize - 1) / kWaveSize;
  const int begin = LaneIndex() * share;
  const int end = std::min(begin + share, pass.tiles);
  uint32_t own = 0;
  for (int tile = begin; tile < end; ++tile) own += CountOf(pass, digit, tile);
  uint32_t sum = SumOfEarlierLanes(own);
  for (int tile = begin; tile < end; ++tile) {
    const uint32_t count = CountOf(pass, digit, tile);
    CountOf(pass, digit, tile) = sum;
    sum += count;
  }
  if (LaneIndex() == kWaveSize - 1) pass.totals[digit] = sum;
}

struct MoveShared {
  // The tile in sorted order, so that neighbours in the result are written together.
  uint32_t keys[kTilePairs];
  uint32_t values[kTilePairs];
  // How many of each digit a wave has seen; later, where in the sorted tile they start.
  uint32_t seen[kWaves][kDigits];
  uint32_t displacements[kDigits];  // From the sorted tile to the result.
  uint32_t wave_sums[2][kWaves];
};

// How many earlier keys of the wave have this digit. The whole wave calls this.
SW_WAVE_FN uint32_t RankInWave(uint32_t digit, bool present, uint32_t (&seen)[kDigits]) {
  uint64_t peers = wave::Ballot(present);
#pragma unroll
  for (int bit = 0; bit < kDigitBits; ++bit) {
    const bool set = (digit >> bit & 1) != 0;
    const uint64_t votes = wave::Ballot(set);
    peers &= set ? votes : ~votes;
  }
  const int earlier_peers = wave::CountOnes(peers & ((uint64_t{1} << LaneIndex()) - 1));
  const uint32_t before = seen[digit];
  wave::WaveBarrier();
  if (present && earlier_peers == 0) seen[digit] = before + wave::CountOnes(peers);
  wave::WaveBarrier();
  return before + earlier_peers;
}

// Works out where the keys of the thread's digit go. The whole block calls this.
SW_WAVE_FN void PlaceDigit(const Pass& pass, MoveShared& shared) {
  const int digit = ThreadIndex();
  uint32_t in_tile = 0;
  for (const auto& seen : shared.seen) in_tile += seen[digit];
  uint32_t start = SumOfEarlierThreads(in_tile, shared.wave_sums[0]);
  uint32_t start_in_result = start;
  if (pass.tiles > 1) {
    start_in_result = SumOfEarlierThreads(pass.totals[digit], shared.wave_sums[1]) +
                      CountOf(pass, digit, BlockIndex());
  }
  shared.displacements[digit] = start_in_result - start;
  for (auto& seen : shared.seen) {
    const uint32_t count = seen[digit];
    seen[digit] = start;
    start += count;
  }
}

SW_WAVE_FN void MoveTile(const Pass& pass, MoveShared& shared) {
  const Tile tile = OwnTile(pass);
  const int own_wave = ThreadIndex() / kWaveSize;
  for (auto& seen : shared.seen) seen[ThreadIndex()] = 0;
  wave::BlockBarrier();

  // A wave has consecutive pairs, and ranks them in their order, which makes the sort stable.
  const auto index = [&](int i) { return (own_wave * kThreadPairs + i) * kWaveSize + LaneIndex(); };
  uint32_t keys[kThreadPairs] = {}, values[kThreadPairs] = {}, ranks[kThreadPairs] = {};
#pragma unroll
  for (int i = 0; i < kThreadPairs; ++i) {
    if (index(i) >= tile.pairs) continue;
    keys[i] = wave::LoadReadOnly(pass.keys + tile.first + index(i));
    values[i] = wave::LoadReadOnly(pass.values + tile.first + index(i));
  }
#pragma unroll
  for (int i = 0; i < kThreadPairs; ++i) {
    if (index(i) - LaneIndex() >= tile.pairs) continue;
    ranks[i] = RankInWave(pass.DigitOf(keys[i]), index(i) < tile.pairs, shared.seen[own_wave]);
  }
  wave::BlockBarrier();
  PlaceDigit(pass, shared);
  wave::BlockBarrier();

#pragma unroll
  for (int i = 0; i < kThreadPairs; ++i) {
    if (index(i) >= tile.pairs) continue;
    const uint32_t at = shared.seen[own_wave][pass.DigitOf(keys[i])] + ranks[i];
    shared.keys[at] = keys[i];
    shared.values[at] = values[i];
  }
  wave::BlockBarrier();
  for (int at = ThreadIndex(); at < tile.pairs; at += kThreads) {
    const uint32_t to = shared.displacements[pass.DigitOf(shared.keys[at])] + at;
    pass.moved_keys[to] = shared.keys[at];
    pass.moved_values[to] = shared.values[at];
  }
}

}  // namespace sidewarp::kernels::hip::sort

#endif  // SIDEWARP_KERNELS_HIP_SORT_PASS_H_
