#include "server/transport/grpc/reply_queue.h"

namespace sidewarp::server {

ReplyQueue::~ReplyQueue() {
  MutexLock lock(mutex_);
  while (threads_ > 0) lock.Wait(idle_);
}

void ReplyQueue::Post(Task reply) {
  {
    const MutexLock lock(mutex_);
    replies_.push_back(std::move(reply));
    if (replies_.size() <= threads_) return;
    ++threads_;
  }
  borrow_thread_([this] { Work(); });
}

void ReplyQueue::Work() {
  while (true) {
    Task reply;
    {
      const MutexLock lock(mutex_);
      if (replies_.empty()) {
        if (--threads_ == 0) idle_.notify_all();
        return;
      }
      reply = std::move(replies_.front());
      replies_.pop_front();
    }
    reply();
  }
}

}  // namespace sidewarp::server
