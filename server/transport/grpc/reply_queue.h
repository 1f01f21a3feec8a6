// Moves the writing of replies off the executors, which cannot spare its tens of microseconds.
#ifndef SIDEWARP_SERVER_TRANSPORT_GRPC_REPLY_QUEUE_H_
#define SIDEWARP_SERVER_TRANSPORT_GRPC_REPLY_QUEUE_H_

#include <condition_variable>
#include <cstddef>
#include <deque>
#include <utility>

#include "absl/functional/any_invocable.h"
#include "sidewarp/mutex.h"

namespace sidewarp::server {

// A thread that it has borrowed keeps writing until the queue is empty, and it borrows another only
// when more replies wait than it has threads. Letting more wait was slower. Thread-safe.
class ReplyQueue {
 public:
  using Task = absl::AnyInvocable<void()>;

  // `borrow_thread` runs a task on some other thread, soon.
  explicit ReplyQueue(absl::AnyInvocable<void(Task) const> borrow_thread)
      : borrow_thread_(std::move(borrow_thread)) {}
  // Waits for the borrowed threads.
  ~ReplyQueue();

  // `reply` must not block.
  void Post(Task reply);

 private:
  void Work();

  const absl::AnyInvocable<void(Task) const> borrow_thread_;
  Mutex mutex_;
  std::condition_variable idle_;
  std::deque<Task> replies_ ABSL_GUARDED_BY(mutex_);
  size_t threads_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace sidewarp::server

#endif  // SIDEWARP_SERVER_TRANSPORT_GRPC_REPLY_QUEUE_H_
