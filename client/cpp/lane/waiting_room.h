// How any number of threads wait on one lane. Each polls the completion ring for a moment. Then one
// sleeps on the socket and reaps for all, and the others sleep until they are signalled.
#ifndef SIDEWARP_CLIENT_CPP_LANE_WAITING_ROOM_H_
#define SIDEWARP_CLIENT_CPP_LANE_WAITING_ROOM_H_

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <vector>

#include "client/cpp/deadline.h"
#include "sidewarp/mutex.h"
#include "sidewarp/unix_socket.h"

namespace sidewarp::internal {

class WaitingRoom {
 public:
  class Ring {
   public:
    virtual ~Ring() = default;
    virtual bool HasCompletions() const = 0;
    // Both signal the waiters whom it concerns.
    virtual void Reap() = 0;
    virtual void OnHangUp() = 0;
  };

  // One thread's place. It must outlive every Signal to it.
  class Waiter {
   public:
    void ClearSignal() { signalled_.store(false); }

   private:
    friend class WaitingRoom;
    std::atomic<bool> signalled_ = false;
    std::condition_variable wake_;
    int doorbell_ = -1;  // Set, under the room's mutex, while it sleeps on the socket.
  };

  WaitingRoom(Ring& ring, int socket, std::atomic<uint32_t>& client_sleeps,
              std::chrono::nanoseconds spin);

  // False if the process has run out of file descriptors.
  bool ok() const { return listener_doorbell_.valid() && idler_doorbell_.valid(); }

  void Signal(Waiter& waiter);

  // Both return once `waiter` has been signalled or `until` has passed. Idle is for one thread,
  // which expects no completion: it only watches for the server to hang up.
  void Await(Waiter& waiter, Deadline until);
  void Idle(Waiter& waiter, Deadline until);

 private:
  // False if the wait is over instead.
  bool BecomeListener(Waiter& waiter, Deadline until);
  void Listen(Waiter& waiter, Deadline until);

  Ring& ring_;
  const int socket_;
  std::atomic<uint32_t>& client_sleeps_;
  const std::chrono::nanoseconds spin_;
  const FileDescriptor listener_doorbell_;
  const FileDescriptor idler_doorbell_;

  Mutex mutex_;
  bool has_listener_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<Waiter*> sleepers_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace sidewarp::internal

#endif  // SIDEWARP_CLIENT_CPP_LANE_WAITING_ROOM_H_
