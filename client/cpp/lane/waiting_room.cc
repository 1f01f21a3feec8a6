#include "client/cpp/lane/waiting_room.h"

#include <sys/eventfd.h>

#include <algorithm>

#include "client/cpp/lane/poll_until.h"
#include "sidewarp/spin.h"

namespace sidewarp::internal {
namespace {

FileDescriptor NewDoorbell() { return FileDescriptor(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)); }

// Whether `socket` has one of `events`, after sleeping until it has, `doorbell` rings or `until`.
bool Sleep(int socket, int16_t events, int doorbell, Deadline until) {
  pollfd watched[] = {{.fd = socket, .events = events}, {.fd = doorbell, .events = POLLIN}};
  PollUntil(watched, until);
  if (eventfd_t rings = 0; watched[1].revents != 0) eventfd_read(doorbell, &rings);
  return watched[0].revents != 0;
}

}  // namespace

WaitingRoom::WaitingRoom(Ring& ring, int socket, std::atomic<uint32_t>& client_sleeps,
                         std::chrono::nanoseconds spin)
    : ring_(ring),
      socket_(socket),
      client_sleeps_(client_sleeps),
      spin_(spin),
      listener_doorbell_(NewDoorbell()),
      idler_doorbell_(NewDoorbell()) {}

void WaitingRoom::Signal(Waiter& waiter) {
  if (waiter.signalled_.exchange(true)) return;
  const MutexLock lock(mutex_);
  if (waiter.doorbell_ >= 0) {
    eventfd_write(waiter.doorbell_, 1);
  } else {
    waiter.wake_.notify_one();
  }
}

void WaitingRoom::Await(Waiter& waiter, Deadline until) {
  const bool signalled = SpinUntil(std::min(spin_, TimeLeft(until)), [&] {
    if (ring_.HasCompletions()) ring_.Reap();
    return waiter.signalled_.load();
  });
  if (signalled) return;
  while (BecomeListener(waiter, until)) Listen(waiter, until);
}

bool WaitingRoom::BecomeListener(Waiter& waiter, Deadline until) {
  MutexLock lock(mutex_);
  while (!waiter.signalled_.load() && !HasPassed(until)) {
    if (!has_listener_) {
      has_listener_ = true;
      waiter.doorbell_ = listener_doorbell_.get();
      return true;
    }
    sleepers_.push_back(&waiter);
    lock.WaitUntil(waiter.wake_, until);
    std::erase(sleepers_, &waiter);
  }
  // Whoever leaves makes sure that somebody listens for those who stay.
  if (!has_listener_ && !sleepers_.empty()) sleepers_.front()->wake_.notify_one();
  return false;
}

void WaitingRoom::Listen(Waiter& waiter, Deadline until) {
  bool connected = true;
  client_sleeps_.store(1);
  if (!ring_.HasCompletions() && Sleep(socket_, POLLIN, listener_doorbell_.get(), until)) {
    connected = ReadWakeUps(socket_);
  }
  client_sleeps_.store(0);
  {
    const MutexLock lock(mutex_);
    has_listener_ = false;
    waiter.doorbell_ = -1;
  }
  ring_.Reap();
  if (!connected) ring_.OnHangUp();
}

void WaitingRoom::Idle(Waiter& waiter, Deadline until) {
  {
    const MutexLock lock(mutex_);
    if (waiter.signalled_.load()) return;
    waiter.doorbell_ = idler_doorbell_.get();
  }
  const bool hung_up = Sleep(socket_, POLLRDHUP, idler_doorbell_.get(), until);
  {
    const MutexLock lock(mutex_);
    waiter.doorbell_ = -1;
  }
  if (hung_up) ring_.OnHangUp();
}

}  // namespace sidewarp::internal
