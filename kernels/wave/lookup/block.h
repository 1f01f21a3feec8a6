// What one block of a lookup launch does. plan.h explains tiles, groups and pieces.
//
// A lookup does two operations for each element that it reads, so it runs at the speed of memory
// as long as enough rows are in flight and little else is done. So each wave works alone, but for
// the few bags that are left to the whole block at the end.
//
// The order in which a bag's rows are pooled depends on its ids and its table alone.
#ifndef SIDEWARP_KERNELS_WAVE_LOOKUP_BLOCK_H_
#define SIDEWARP_KERNELS_WAVE_LOOKUP_BLOCK_H_

#include "kernels/wave/finish.h"
#include "kernels/wave/lookup/long_bags.h"
#include "kernels/wave/lookup/report.h"
#include "kernels/wave/lookup/short_bags.h"

namespace sidewarp::kernels::wave::lookup {

template <int kVariant>
SW_WAVE_FN void RunBlock(const Arguments& arguments, Shared& shared) {
  const Tile& tile = shared.tile;
  if (ThreadIndex() == kThreads - 1) {
    shared.found() = {};
    shared.long_bags = 0;
  }
  FindTile(arguments, shared.tile);
  BlockBarrier();
  if (!tile.feature.shared) RunShortBags<kVariant>(shared);
  BlockBarrier();
  if (tile.feature.shared || shared.long_bags != 0) [[unlikely]]
    RunLongBags<kVariant>(shared);

  if (ThreadIndex() == 0 && Reports(tile)) {
    Report(shared.found(), arguments.tallies[tile.problem_index], *tile.problem.report);
  }
  SignalFinish(arguments.finish);
}

}  // namespace sidewarp::kernels::wave::lookup

#endif  // SIDEWARP_KERNELS_WAVE_LOOKUP_BLOCK_H_
