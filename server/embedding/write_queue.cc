#include "server/embedding/write_queue.h"

#include <pthread.h>

#include <utility>

#include "absl/strings/str_cat.h"
#include "server/engine/executor.h"

namespace sidewarp::server::embedding {
namespace {

// So many models can wait for the disk at once.
constexpr int kWriterThreads = 4;
// Nothing signals that a waiter has been cancelled, or that a turn has run out.
constexpr Duration kSweepInterval = std::chrono::milliseconds(10);

}  // namespace

WriteQueue::Turn::~Turn() {
  const MutexLock lock(queue_.mutex_);
  queue_.waiting_.remove_if([this](const Waiter& waiter) { return waiter.turn == this; });
  if (held_) queue_.busy_.erase(model_);
  queue_.work_.notify_one();
}

absl::Status WriteQueue::Turn::Await(absl::FunctionRef<bool()> cancelled) {
  MutexLock lock(queue_.mutex_);
  queue_.waiting_.push_back({.model = model_, .turn = this});
  queue_.work_.notify_one();
  while (renewed_ == Time()) {
    if (cancelled()) return absl::CancelledError("the export was cancelled");
    lock.WaitUntil(queue_.granted_, Clock::now() + kSweepInterval);
  }
  return absl::OkStatus();
}

absl::Status WriteQueue::Turn::Renew() {
  const MutexLock lock(queue_.mutex_);
  renewed_ = Clock::now();
  if (held_) return absl::OkStatus();
  return absl::AbortedError(absl::StrCat("the export went unread for ",
                                         std::chrono::duration<double>(queue_.patience_).count(),
                                         " seconds while others waited for the model; try again"));
}

WriteQueue::WriteQueue(Duration patience) : patience_(patience) {
  for (int i = 0; i < kWriterThreads; ++i) threads_.emplace_back([this] { Work(); });
}

WriteQueue::~WriteQueue() {
  {
    const MutexLock lock(mutex_);
    stopping_ = true;
  }
  work_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

void WriteQueue::Submit(std::unique_ptr<WriteJob> job) {
  job->submitted = Clock::now();
  const Model* model = &job->model();
  {
    const MutexLock lock(mutex_);
    ++waiting_writes_[job->executor];
    waiting_.push_back({.model = model, .job = std::move(job)});
  }
  work_.notify_one();
}

int64_t WriteQueue::QueueDepth(const Executor& executor) const {
  const MutexLock lock(mutex_);
  const auto writes = waiting_writes_.find(&executor);
  return executor.queued() + (writes == waiting_writes_.end() ? 0 : writes->second);
}

void WriteQueue::Work() {
  pthread_setname_np(pthread_self(), "sw-writer");
  while (std::unique_ptr<WriteJob> job = AwaitJob()) {
    if (job->status.ok()) {
      job->Run();
      const MutexLock lock(mutex_);
      busy_.erase(&job->model());
    }
    Job::Completion completion = std::move(job->completion);
    completion(std::move(job));
  }
}

std::unique_ptr<WriteJob> WriteQueue::AwaitJob() {
  MutexLock lock(mutex_);
  while (true) {
    const Time now = Clock::now();
    std::unique_ptr<WriteJob> job = TakeAbandoned(now);
    if (job == nullptr && !stopping_) job = TakeNext(now);
    if (job != nullptr) --waiting_writes_[job->executor];
    // Another thread has to watch those that are left.
    if (job != nullptr && !waiting_.empty()) work_.notify_one();
    if (job != nullptr || stopping_) return job;
    lock.WaitUntil(work_, waiting_.empty() ? kNever : next_sweep_);
  }
}

std::unique_ptr<WriteJob> WriteQueue::TakeAbandoned(Time now) {
  if (now < next_sweep_ && !stopping_) return nullptr;
  for (auto waiter = waiting_.begin(); waiter != waiting_.end(); ++waiter) {
    if (waiter->job == nullptr) continue;
    if (stopping_) waiter->job->status = absl::UnavailableError("the server is stopping");
    if (!waiter->job->Abandoned(now)) continue;
    std::unique_ptr<WriteJob> job = std::move(waiter->job);
    waiting_.erase(waiter);
    return job;
  }
  next_sweep_ = now + kSweepInterval;
  return nullptr;
}

std::unique_ptr<WriteJob> WriteQueue::TakeNext(Time now) {
  for (auto waiter = waiting_.begin(); waiter != waiting_.end();) {
    if (const auto busy = busy_.find(waiter->model); busy != busy_.end()) {
      Turn* const holder = busy->second;
      if (holder == nullptr || now - holder->renewed_ < patience_) {
        ++waiter;
        continue;
      }
      holder->held_ = false;
    }
    Waiter next = std::move(*waiter);
    waiter = waiting_.erase(waiter);
    busy_[next.model] = next.turn;
    if (next.job != nullptr) return std::move(next.job);
    next.turn->held_ = true;
    next.turn->renewed_ = now;
    granted_.notify_all();
  }
  return nullptr;
}

}  // namespace sidewarp::server::embedding
