// std::mutex with clang's thread-safety annotations. It stands in for absl::Mutex, whose locking
// ThreadSanitizer cannot see inside a prebuilt abseil.
#ifndef SIDEWARP_MUTEX_H_
#define SIDEWARP_MUTEX_H_

#include <chrono>
#include <condition_variable>
#include <mutex>

#include "absl/base/thread_annotations.h"

namespace sidewarp {

// Leaves the core's other hardware thread more room.
inline void PauseInSpin() {
#ifdef __x86_64__
  __builtin_ia32_pause();
#endif
}

class ABSL_LOCKABLE Mutex {
 private:
  friend class MutexLock;
  std::mutex mutex_;
};

class ABSL_SCOPED_LOCKABLE MutexLock {
 public:
  explicit MutexLock(Mutex& mutex) ABSL_EXCLUSIVE_LOCK_FUNCTION(mutex)
      : lock_(mutex.mutex_, std::defer_lock) {
    // Ours are held for nanoseconds, and sleeping on one costs tens of microseconds.
    constexpr int kTries = 200;
    for (int tries = 0; !lock_.try_lock(); ++tries) {
      if (tries == kTries) {
        lock_.lock();
        break;
      }
      PauseInSpin();
    }
  }
  ~MutexLock() ABSL_UNLOCK_FUNCTION() {}

  // Both give up the mutex while they wait, and may return early: call them in a loop.
  void Wait(std::condition_variable& changed) { changed.wait(lock_); }
  // False once `deadline` has passed.
  bool WaitUntil(std::condition_variable& changed, std::chrono::steady_clock::time_point deadline) {
    // libstdc++ may convert to the system clock, where the largest time would overflow.
    if (deadline != std::chrono::steady_clock::time_point::max()) {
      return changed.wait_until(lock_, deadline) == std::cv_status::no_timeout;
    }
    Wait(changed);
    return true;
  }

 private:
  std::unique_lock<std::mutex> lock_;
};

}  // namespace sidewarp

#endif  // SIDEWARP_MUTEX_H_
