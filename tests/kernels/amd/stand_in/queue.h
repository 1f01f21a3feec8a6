// What stands behind a stream: a thread that does its work in order, later than it was given.
#ifndef SIDEWARP_TESTS_KERNELS_AMD_STAND_IN_QUEUE_H_
#define SIDEWARP_TESTS_KERNELS_AMD_STAND_IN_QUEUE_H_

#include <deque>
#include <thread>

#include "absl/functional/any_invocable.h"
#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"

namespace sidewarp::testing::stand_in {

// Thread-safe. It finishes its work before it ends.
class Queue {
 public:
  ~Queue() {
    Add(nullptr);
    thread_.join();
  }

  void Add(absl::AnyInvocable<void()> work) {
    const absl::MutexLock lock(mutex_);
    waiting_.push_back(std::move(work));
  }

  // Waits for the work given so far.
  void Finish() {
    absl::Notification finished;
    Add([&] { finished.Notify(); });
    finished.WaitForNotification();
  }

 private:
  absl::AnyInvocable<void()> Take() {
    const absl::MutexLock lock(
        mutex_, absl::Condition(+[](decltype(waiting_)* all) { return !all->empty(); }, &waiting_));
    absl::AnyInvocable<void()> work = std::move(waiting_.front());
    waiting_.pop_front();
    return work;
  }

  absl::Mutex mutex_;
  std::deque<absl::AnyInvocable<void()>> waiting_ ABSL_GUARDED_BY(mutex_);
  std::thread thread_{[this] {
    while (auto work = Take()) work();
  }};
};

}  // namespace sidewarp::testing::stand_in

#endif  // SIDEWARP_TESTS_KERNELS_AMD_STAND_IN_QUEUE_H_
