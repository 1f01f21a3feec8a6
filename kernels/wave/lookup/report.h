// Carries blocks' bad ids to their problem's report.
//
// The report is in host memory, where atomics take about a microsecond each, one after another. So
// blocks add to a tally on the device, and one of them at a time forwards all that has gathered.
#ifndef SIDEWARP_KERNELS_WAVE_LOOKUP_REPORT_H_
#define SIDEWARP_KERNELS_WAVE_LOOKUP_REPORT_H_

#include "kernels/wave/lookup/plan.h"
#include "kernels/wave/primitives.h"

namespace sidewarp::kernels::wave::lookup {

// One thread of a block calls this.
SW_WAVE_FN void ReportBadIds(uint64_t first_position, uint64_t count, Tally& tally,
                             BadIdReport& report) {
  AtomicMin(&tally.found.first_position, first_position);
  AtomicAdd(&tally.found.count, count);
  DeviceFence();
  if (AtomicAdd(&tally.waiting_blocks, 1) != 0) return;

  for (uint64_t blocks = 1; blocks != 0;) {
    DeviceFence();
    AtomicMin(&report.first_position, AtomicSwap(&tally.found.first_position, BadIdReport::kNone));
    AtomicAdd(&report.count, AtomicSwap(&tally.found.count, 0));
    SystemFence();
    blocks = AtomicAdd(&tally.waiting_blocks, -blocks) - blocks;
  }
}

}  // namespace sidewarp::kernels::wave::lookup

#endif  // SIDEWARP_KERNELS_WAVE_LOOKUP_REPORT_H_
