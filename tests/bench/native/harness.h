// The server's own kernels behind a C interface, so that one Python process can time them beside
// their peers on the same tensors. harness.py is the other side.
#ifndef SIDEWARP_TESTS_BENCH_NATIVE_HARNESS_H_
#define SIDEWARP_TESTS_BENCH_NATIVE_HARNESS_H_

#include <array>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "kernels/device.h"
#include "kernels/plan_buffer.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::bench {

class Harness {
 public:
  absl::Status Open(const char* device_name, int cpu_threads);

  kernels::Device& device() { return *device_; }
  kernels::Stream& stream() { return *stream_; }

  // Starts one launch and returns without waiting for it.
  template <class Problem>
  absl::Status Launch(kernels::Kernel<Problem>& kernel, std::span<const Problem> problems) {
    std::vector<const Problem*> pointers;
    for (const Problem& problem : problems) {
      SW_RETURN_IF_ERROR(kernel.Check(problem));
      pointers.push_back(&problem);
    }
    Slot& slot = slots_[launches_++ % slots_.size()];
    for (bool free = false; !free;) {
      SW_ASSIGN_OR_RETURN(free, slot.done->Reached());
    }
    SW_RETURN_IF_ERROR(kernel.Launch(pointers, slot.plan.memory(), *stream_));
    return stream_->Record(*slot.done);
  }

 private:
  struct Slot {
    kernels::PlanBuffer plan;
    std::unique_ptr<kernels::Event> done;
  };

  std::unique_ptr<kernels::Device> device_;
  std::unique_ptr<kernels::Stream> stream_;
  std::array<Slot, 4> slots_;
  size_t launches_ = 0;
};

// What the C functions return: null for OK, or a message that lasts until the next failure.
const char* ErrorText(const absl::Status& status);

}  // namespace sidewarp::bench

#endif  // SIDEWARP_TESTS_BENCH_NATIVE_HARNESS_H_
