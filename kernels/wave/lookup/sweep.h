// Gives the ways of a cache's sets to the rows that are used most. One wave takes one set, and its
// first lanes each look after a way. No lookup or write runs meanwhile.
#ifndef SIDEWARP_KERNELS_WAVE_LOOKUP_SWEEP_H_
#define SIDEWARP_KERNELS_WAVE_LOOKUP_SWEEP_H_

#include "kernels/wave/lookup/plan.h"
#include "kernels/wave/lookup/row_copy.h"
#include "kernels/wave/primitives.h"
#include "kernels/wave/search.h"

namespace sidewarp::kernels::wave::lookup {

inline constexpr int kWays = RowCacheView::kWays;
static_assert(kWays <= kWaveSize);

// Once the rows without a copy have so many uses, all of the set's are halved. So a cache forgets
// as fast as it misses.
inline constexpr int kForgetAt = 16 * kWays;

// A row needs clearly more uses than the one that it replaces, or equals would trade places for
// ever.
constexpr int BarOver(int uses) { return uses + uses / 2 + 2; }
static_assert(BarOver(UINT8_MAX) < 2 * (UINT8_MAX + 1));

// The row in a way.
struct Holder {
  static constexpr int kNobody = -1;

  int member;  // Its entry's index in the set.
  int bar;     // The uses that it takes to replace it.
};

struct SetMemory {
  Holder holders[kWays];
  int missed_uses[kWaveSize];
};

// Fills in `memory`, and returns the uses of the rows that have no copy.
SW_WAVE_FN int SurveySet(const CacheEntry* entries, int members, SetMemory& memory) {
  if (LaneIndex() < kWays) memory.holders[LaneIndex()] = {Holder::kNobody, 1};
  WaveBarrier();
  int missed = 0;
#pragma unroll 4
  for (int member = LaneIndex(); member < members; member += kWaveSize) {
    const CacheEntry entry = entries[member];
    if (entry.way == 0) missed += entry.uses;
    if (entry.way != 0) memory.holders[entry.way - 1] = {member, BarOver(entry.uses)};
  }
  memory.missed_uses[LaneIndex()] = missed;
  WaveBarrier();
  missed = 0;
  for (const int uses : memory.missed_uses) missed += uses;
  return missed;
}

// The way with the lowest bar, which is found a bit at a time.
SW_WAVE_FN int WeakestWay(const SetMemory& memory) {
  const int bar = memory.holders[LaneIndex() % kWays].bar;
  uint64_t ways = Ballot(LaneIndex() < kWays);
#pragma unroll
  for (int bit = UINT8_MAX + 1; bit != 0; bit /= 2) {
    const uint64_t lower = Ballot((bar & bit) == 0) & ways;
    if (lower != 0) ways = lower;
  }
  return LowestOne(ways);
}

// Lets each row without a copy challenge the weakest holder. It changes `memory` alone.
SW_WAVE_FN void ElectHolders(const CacheEntry* entries, int members, SetMemory& memory) {
  int weakest = WeakestWay(memory);
  for (int first = 0; first < members; first += kWaveSize) {
    const int member = first + LaneIndex();
    const CacheEntry entry = member < members ? entries[member] : CacheEntry{};
    bool waiting = entry.way == 0;
    while (const uint64_t strong = Ballot(waiting && entry.uses >= memory.holders[weakest].bar)) {
      WaveBarrier();
      if (LaneIndex() == LowestOne(strong)) {
        memory.holders[weakest] = {member, BarOver(entry.uses)};
        waiting = false;
      }
      WaveBarrier();
      weakest = WeakestWay(memory);
    }
  }
}

SW_WAVE_FN void SweepSet(const UpkeepPlan& plan, int64_t set, SetMemory& memory) {
  CacheEntry* const entries = plan.cache.entries + set * plan.cache.set_rows;
  const int members = plan.cache.set_rows;
  const int missed_uses = SurveySet(entries, members, memory);
  const int way = LaneIndex() % kWays;
  const int old_member = memory.holders[way].member;
  ElectHolders(entries, members, memory);
  WaveBarrier();

  const int new_member = memory.holders[way].member;
  const bool changed = LaneIndex() < kWays && new_member != old_member;
  if (changed && old_member != Holder::kNobody) entries[old_member].way = 0;
  if (changed) entries[new_member].way = way + 1;
  for (uint64_t ways = Ballot(changed); ways != 0; ways &= ways - 1) {
    const int next = LowestOne(ways);
    const int64_t row = memory.holders[next].member * plan.cache.set_count + set;
    CopyRow(plan, row, CopyIn(plan.cache, row, next + 1, plan.row_bytes));
  }
  if (missed_uses < kForgetAt) return;
  for (int member = LaneIndex(); member < members; member += kWaveSize) entries[member].uses /= 2;
}

}  // namespace sidewarp::kernels::wave::lookup

#endif  // SIDEWARP_KERNELS_WAVE_LOOKUP_SWEEP_H_
