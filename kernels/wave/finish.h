// The device half of a FinishSignal.
#ifndef SIDEWARP_KERNELS_WAVE_FINISH_H_
#define SIDEWARP_KERNELS_WAVE_FINISH_H_

#include "kernels/finish_signal.h"
#include "kernels/wave/primitives.h"

namespace sidewarp::kernels::wave {

// The whole block calls this, last of all.
SW_WAVE_FN void SignalFinish(const FinishSignal& signal) {
  if (signal.state == nullptr) return;
  BlockBarrier();
  if (ThreadIndex() != 0) return;
  DeviceFence();
  if (AtomicAdd(signal.finished_blocks, 1) + 1 != signal.blocks) return;
  *signal.finished_blocks = 0;
  SystemFence();
  *static_cast<volatile FinishState*>(signal.state) = FinishState::kFinished;
}

}  // namespace sidewarp::kernels::wave

#endif  // SIDEWARP_KERNELS_WAVE_FINISH_H_
