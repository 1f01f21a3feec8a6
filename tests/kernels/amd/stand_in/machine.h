// The state of the stand-in for libamdhip64, whose GPUs are the emulator.
//
// SIDEWARP_STAND_IN_GPUS lists their architectures, and is "gfx942" by default. As with the real
// runtime, HSA_USE_SVM=0 gives registered memory other addresses on the GPUs.
#ifndef SIDEWARP_TESTS_KERNELS_AMD_STAND_IN_MACHINE_H_
#define SIDEWARP_TESTS_KERNELS_AMD_STAND_IN_MACHINE_H_

#include <atomic>
#include <cstdlib>
#include <deque>
#include <memory>
#include <set>
#include <string>

#include "absl/base/no_destructor.h"
#include "absl/strings/str_split.h"
#include "absl/synchronization/mutex.h"
#include "kernels/hip/abi.h"
#include "tests/kernels/amd/stand_in/address_space.h"
#include "tests/kernels/amd/stand_in/queue.h"

namespace sidewarp::kernels::hip::abi {

struct Stream {
  int device = 0;
  testing::stand_in::Queue queue;
};

// The stand-in defines the very functions that the server declares.
#define SW_HIP_DECLARE(result, name, parameters) \
  extern "C" [[gnu::visibility("default")]] result name parameters;  // NOLINT(bugprone-macro-*)
SW_HIP_FUNCTIONS(SW_HIP_DECLARE)
#undef SW_HIP_DECLARE

}  // namespace sidewarp::kernels::hip::abi

namespace sidewarp::testing::stand_in {

struct Gpu {
  static constexpr int kComputeUnits = 4;

  size_t lds_bytes() const { return size_t{architecture == "gfx950" ? 160U : 64U} << 10; }
  // A kernel that breaks a rule fails the GPU for good.
  kernels::hip::abi::Error state() const {
    return failed ? kernels::hip::abi::Error::kLaunchFailure : kernels::hip::abi::Error::kSuccess;
  }

  std::string architecture;
  std::atomic<bool> failed = false;
  kernels::hip::abi::Stream null_stream;
};

class Machine {
 public:
  using Stream = kernels::hip::abi::Stream;

  Machine() {
    const char* const list = std::getenv("SIDEWARP_STAND_IN_GPUS");
    for (const auto name : absl::StrSplit(list ? list : "gfx942", ',', absl::SkipEmpty())) {
      gpus.emplace_back().architecture = name;
      gpus.back().null_stream.device = static_cast<int>(gpus.size()) - 1;
    }
  }

  Stream& StreamOrNull(Stream* stream) { return stream ? *stream : gpus[current].null_stream; }

  void AddStream(Stream* stream) {
    const absl::MutexLock lock(mutex_);
    streams_.insert(stream);
  }
  bool RemoveStream(Stream* stream) {
    const absl::MutexLock lock(mutex_);
    return streams_.erase(stream) == 1;
  }
  void FinishAllStreams() {
    const absl::MutexLock lock(mutex_);
    for (Stream* stream : streams_) stream->queue.Finish();
  }

  static inline thread_local int current = 0;
  std::deque<Gpu> gpus;
  AddressSpace memory;

 private:
  absl::Mutex mutex_;
  std::set<Stream*> streams_ ABSL_GUARDED_BY(mutex_);
};

inline Machine& TheMachine() {
  static absl::NoDestructor<Machine> machine;
  return *machine;
}

}  // namespace sidewarp::testing::stand_in

#endif  // SIDEWARP_TESTS_KERNELS_AMD_STAND_IN_MACHINE_H_
