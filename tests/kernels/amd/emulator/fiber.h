// A thread of control with a stack of its own. A wave switches 64 times for each MFMA, so this
// saves only what the x86-64 calling convention asks for.
#ifndef SIDEWARP_TESTS_KERNELS_AMD_EMULATOR_FIBER_H_
#define SIDEWARP_TESTS_KERNELS_AMD_EMULATOR_FIBER_H_
#include <cstddef>
#include <memory>

extern "C" void SidewarpSwitchStack(void** from, void* to);

namespace sidewarp::testing::amd {

// Until it is started, it can stand for the calling thread.
class Fiber {
 public:
  // The next switch to it calls `entry`, which must not return. What it was doing is dropped.
  void Start(void (*entry)());

  // REQUIRES: this one is running.
  void SwitchTo(Fiber& next) { SidewarpSwitchStack(&top_, next.top_); }

 private:
  std::unique_ptr<void*[]> stack_;
  void* top_ = nullptr;
};

}  // namespace sidewarp::testing::amd

#endif  // SIDEWARP_TESTS_KERNELS_AMD_EMULATOR_FIBER_H_
