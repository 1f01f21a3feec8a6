// The host half of a GPU's lookup kernel.
#ifndef SIDEWARP_KERNELS_WAVE_LOOKUP_PLANNER_H_
#define SIDEWARP_KERNELS_WAVE_LOOKUP_PLANNER_H_

#include <memory>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "kernels/lookup.h"
#include "kernels/wave/lookup/plan.h"

namespace sidewarp::kernels::wave::lookup {

struct Backend {
  int wave_size = 0;
  int resident_blocks = 0;       // How many the whole GPU runs at once.
  Counters* counters = nullptr;  // In device memory, with their defaults.
  // Starts `blocks` blocks of kThreads threads, each of which calls RunBlock of block.h: that of
  // `variant`, or the general one.
  absl::AnyInvocable<absl::Status(int variant, const Arguments& arguments, int blocks,
                                  Stream& stream)>
      launch;
  // Likewise for RunUpkeep of upkeep.h.
  absl::AnyInvocable<absl::Status(const UpkeepArguments& arguments, int blocks, Stream& stream)>
      upkeep;
};

std::unique_ptr<LookupKernel> MakeKernel(Backend backend);

}  // namespace sidewarp::kernels::wave::lookup

#endif  // SIDEWARP_KERNELS_WAVE_LOOKUP_PLANNER_H_
