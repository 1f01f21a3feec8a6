// A short launch's own word that it has finished. It reaches the host microseconds before an event
// behind the launch does.
#ifndef SIDEWARP_KERNELS_FINISH_SIGNAL_H_
#define SIDEWARP_KERNELS_FINISH_SIGNAL_H_

#include <cstdint>

namespace sidewarp::kernels {

// It lies in registered host memory.
enum class FinishState : uint32_t {
  kUnknown,   // Set by the caller before the launch. A kernel may leave it so.
  kPromised,  // Set by Launch: unless the device fails, kFinished will follow.
  kFinished,  // Set by the device: all results are visible, and no memory is in use any more.
};

// What the blocks of a launch need in order to give the word.
struct FinishSignal {
  FinishState* state;         // Null for no signal.
  uint64_t* finished_blocks;  // In device memory. 0 before and after each launch.
  uint64_t blocks;
};

}  // namespace sidewarp::kernels

#endif  // SIDEWARP_KERNELS_FINISH_SIGNAL_H_
