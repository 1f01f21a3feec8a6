#include "client/cpp/cluster/workers.h"

#include <atomic>
#include <condition_variable>
#include <deque>
#include <optional>
#include <stop_token>
#include <thread>
#include <utility>

#include "client/cpp/cluster/cluster_call.h"
#include "client/cpp/remote/connection.h"
#include "sidewarp/mutex.h"

namespace sidewarp::internal {

// One call's stay. Whoever takes the call first finishes it: a worker, or while it is queued its
// timer or its caller.
class Workers::Shift final : public Carrier, public std::enable_shared_from_this<Shift> {
 public:
  explicit Shift(Cluster& cluster) : cluster_(cluster) {}

  void Begin(Call& call) {
    call.Attach(weak_from_this(), 0);
    if (call.cancelled()) stop_.request_stop();
    const Deadline deadline = call.deadline();
    call_.store(&call);  // From here on it may end at any moment.
    if (stop_.stop_requested()) return Cancel(0);
    if (deadline == kNever) return;
    timer_.emplace(deadline, [weak = weak_from_this()] {
      const auto self = weak.lock();
      if (Call* late = self ? self->Take() : nullptr) late->Finish(TimedOutError());
    });
  }

  void Cancel(uint64_t /*ticket*/) override {
    stop_.request_stop();
    if (Call* call = Take()) RunSoon([call] { call->Finish(CancelledError()); });
  }

  void Work() {
    Call* call = Take();
    if (call == nullptr) return;
    const CallOptions options = {.timeout = TimeLeft(call->deadline()), .stop = stop_.get_token()};
    call->Finish(dynamic_cast<Errand&>(*call).Run(cluster_, options));
  }

 private:
  Call* Take() { return call_.exchange(nullptr); }

  Cluster& cluster_;
  std::atomic<Call*> call_ = nullptr;
  std::stop_source stop_;
  std::optional<Timer> timer_;
};

class Workers::Queue : public std::enable_shared_from_this<Queue> {
 public:
  void Add(std::shared_ptr<Shift> shift) {
    constexpr size_t kMostThreads = 128;
    const MutexLock lock(mutex_);
    shifts_.push_back(std::move(shift));
    changed_.notify_one();
    if (shifts_.size() <= idle_ || threads_ == kMostThreads) return;
    ++threads_;
    std::thread([self = shared_from_this()] {
      while (const std::shared_ptr<Shift> next = self->Next()) next->Work();
    }).detach();
  }

  void Close() {
    const MutexLock lock(mutex_);
    closed_ = true;
    changed_.notify_all();
  }

 private:
  // Null if the thread is to end.
  std::shared_ptr<Shift> Next() {
    const Deadline patience = DeadlineAfter(std::chrono::seconds(10));
    MutexLock lock(mutex_);
    ++idle_;
    while (shifts_.empty() && !closed_ && !HasPassed(patience)) lock.WaitUntil(changed_, patience);
    --idle_;
    if (shifts_.empty()) {
      --threads_;
      return nullptr;
    }
    std::shared_ptr<Shift> shift = std::move(shifts_.front());
    shifts_.pop_front();
    return shift;
  }

  Mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::shared_ptr<Shift>> shifts_ ABSL_GUARDED_BY(mutex_);
  size_t threads_ ABSL_GUARDED_BY(mutex_) = 0;
  size_t idle_ ABSL_GUARDED_BY(mutex_) = 0;
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
};

Workers::Workers() : queue_(std::make_shared<Queue>()) {}

Workers::~Workers() { queue_->Close(); }

void Workers::Run(Cluster& cluster, Call& call) {
  const auto shift = std::make_shared<Shift>(cluster);
  shift->Begin(call);
  queue_->Add(shift);
}

}  // namespace sidewarp::internal
