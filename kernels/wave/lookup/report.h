// Carries what blocks have found among their ids to their problem's report.
//
// The report is in host memory, where atomics take about a microsecond each, one after another. So
// blocks add to a tally on the device, and one of them at a time forwards all that has gathered.
#ifndef SIDEWARP_KERNELS_WAVE_LOOKUP_REPORT_H_
#define SIDEWARP_KERNELS_WAVE_LOOKUP_REPORT_H_

#include "kernels/wave/lookup/plan.h"
#include "kernels/wave/primitives.h"

namespace sidewarp::kernels::wave::lookup {

SW_WAVE_FN void AddUnlessZero(uint64_t* to, uint64_t count) {
  if (count != 0) AtomicAdd(to, count);
}

SW_WAVE_FN void AddFindings(const LookupReport& found, LookupReport& to) {
  if (found.bad.first_position != BadIdReport::kNone) {
    AtomicMin(&to.bad.first_position, found.bad.first_position);
  }
  AddUnlessZero(&to.bad.count, found.bad.count);
  AddUnlessZero(&to.unknown_ids, found.unknown_ids);
  AddUnlessZero(&to.cache_hits, found.cache_hits);
  AddUnlessZero(&to.cache_misses, found.cache_misses);
}

SW_WAVE_FN LookupReport TakeFindings(LookupReport& from) {
  return {.bad = {.first_position = AtomicSwap(&from.bad.first_position, BadIdReport::kNone),
                  .count = AtomicSwap(&from.bad.count, 0)},
          .unknown_ids = AtomicSwap(&from.unknown_ids, 0),
          .cache_hits = AtomicSwap(&from.cache_hits, 0),
          .cache_misses = AtomicSwap(&from.cache_misses, 0)};
}

// One thread of a block calls this.
SW_WAVE_FN void Report(const LookupReport& found, Tally& tally, LookupReport& report) {
  if ((found.bad.count | found.unknown_ids | found.cache_hits | found.cache_misses) == 0) return;
  AddFindings(found, tally.found);
  DeviceFence();
  if (AtomicAdd(&tally.waiting_blocks, 1) != 0) return;

  for (uint64_t blocks = 1; blocks != 0;) {
    DeviceFence();
    AddFindings(TakeFindings(tally.found), report);
    SystemFence();
    blocks = AtomicAdd(&tally.waiting_blocks, -blocks) - blocks;
  }
}

}  // namespace sidewarp::kernels::wave::lookup

#endif  // SIDEWARP_KERNELS_WAVE_LOOKUP_REPORT_H_
