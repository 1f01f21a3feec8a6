// Waiting without sleeping, for as long as that is cheaper than being woken.
#ifndef SIDEWARP_COMMON_SIDEWARP_SPIN_H_
#define SIDEWARP_COMMON_SIDEWARP_SPIN_H_

#include <chrono>

#include "absl/functional/function_ref.h"

namespace sidewarp {

// Polls `done` for at most `limit` and returns its last answer; on false, the caller should sleep.
//
// Now and then it offers the core to other threads, since the one that it waits for may
// be among them. A busy thread that takes the offer keeps the core for milliseconds, whereas a
// sleeper would get it back on waking. So after that happens, this thread's spins are cut to one
// poll for a while.
bool SpinUntil(std::chrono::nanoseconds limit, absl::FunctionRef<bool()> done);

}  // namespace sidewarp

#endif  // SIDEWARP_COMMON_SIDEWARP_SPIN_H_
