// The part of Lane that runs on its own thread, and what gives that thread work.
#include <algorithm>
#include <utility>

#include "client/cpp/lane/lane.h"

namespace sidewarp::internal {

void Lane::Watch(Flight& flight) {
  if (!std::exchange(flight.watched, true) && ++watched_ == 1) room_.Signal(keeper_);
}

void Lane::SweepBy(Deadline deadline) {
  if (deadline >= next_sweep_) return;
  next_sweep_ = deadline;
  room_.Signal(keeper_);
}

void Lane::Keep() {
  while (true) {
    keeper_.ClearSignal();
    if (HasCompletions()) Reap();
    EndUnattended();
    LaunchQueued();
    Deadline wake = space_.Trim();
    bool reaps = false;
    {
      const MutexLock lock(mutex_);
      if (!failure_.ok() && calls_.empty()) return;
      reaps = keeper_reaps_ = watched_ > 0 || !queue_.empty();
      wake = std::min(wake, next_sweep_);
    }
    if (reaps) {
      room_.Await(keeper_, wake);
    } else {
      room_.Idle(keeper_, wake);
    }
  }
}

void Lane::EndUnattended() {
  {
    const MutexLock lock(mutex_);
    if (HasPassed(next_sweep_)) {
      next_sweep_ = kNever;
      for (const auto& [id, flight] : calls_) {
        // Read first, so that a deadline that passes just now is not missed by both tests.
        const Deadline deadline = flight->call->deadline();
        const bool pending = flight->watched && !HasPassed(deadline);
        if (CanEnd(*flight)) {
          unattended_.push_back(id);
        } else if (pending) {
          next_sweep_ = std::min(next_sweep_, deadline);
        }
      }
    }
  }
  while (true) {
    Ending ending;
    {
      const MutexLock lock(mutex_);
      if (unattended_.empty()) return;
      Flight* flight = Find(unattended_.front());
      unattended_.pop_front();
      if (flight == nullptr || flight->waiter != nullptr || !CanEnd(*flight)) continue;
      ending = LetGo(*flight);
    }
    End(std::move(ending));
  }
}

void Lane::LaunchQueued() {
  while (true) {
    Flight* flight = nullptr;
    {
      const MutexLock lock(mutex_);
      if (queue_.empty()) return;
      flight = Find(queue_.front());
      if (flight != nullptr && !TakeSeat(*flight)) return;
      queue_.pop_front();
    }
    if (flight != nullptr && !Launch(*flight)) return;
  }
}

}  // namespace sidewarp::internal
