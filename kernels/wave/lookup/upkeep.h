// What one block does of a launch that looks after caches.
#ifndef SIDEWARP_KERNELS_WAVE_LOOKUP_UPKEEP_H_
#define SIDEWARP_KERNELS_WAVE_LOOKUP_UPKEEP_H_

#include "kernels/wave/lookup/guests.h"
#include "kernels/wave/lookup/sweep.h"

namespace sidewarp::kernels::wave::lookup {

struct UpkeepShared {
  SetMemory sets[kThreads / kWaveSize];
};

SW_WAVE_FN void RunTurn(const UpkeepArguments& arguments, int turn, UpkeepShared& shared) {
  const UpkeepPlan& plan = arguments.plans[FindOwner(arguments.plans, arguments.plan_count, turn)];
  const int64_t own = turn - plan.first_block;
  if (arguments.chore == Chore::kSweep) {
    SweepSet(plan, (plan.first_set + own) % plan.cache.set_count,
             shared.sets[ThreadIndex() / kWaveSize]);
  } else if (arguments.chore == Chore::kFetch) {
    FetchGuests(plan, own * kTurnGuests);
  } else if (const int64_t position = own * kWaveSize + LaneIndex(); position < plan.id_count) {
    InviteGuest(plan, position);
  }
}

SW_WAVE_FN void RunUpkeep(const UpkeepArguments& arguments, UpkeepShared& shared) {
  int turn = BlockIndex() * (kThreads / kWaveSize) + ThreadIndex() / kWaveSize;
  while (turn < arguments.turns) {
    RunTurn(arguments, turn, shared);
    if (arguments.turns <= arguments.waves) return;
    // Each turn draws one ticket, so the last ticket is known.
    if (LaneIndex() == 0) {
      turn = static_cast<int>(AtomicAdd(arguments.tickets, 1));
      if (turn == arguments.turns - 1) *arguments.tickets = 0;
    }
    turn = arguments.waves + Shuffle(turn, 0);
  }
}

}  // namespace sidewarp::kernels::wave::lookup

#endif  // SIDEWARP_KERNELS_WAVE_LOOKUP_UPKEEP_H_
