// A thread that serves some lanes.
#ifndef SIDEWARP_SERVER_TRANSPORT_LANE_POLLER_H_
#define SIDEWARP_SERVER_TRANSPORT_LANE_POLLER_H_

#include <atomic>
#include <cstddef>
#include <memory>
#include <optional>
#include <thread>
#include <vector>

#include "server/base/clock.h"
#include "server/transport/lane/doorbell.h"
#include "server/transport/lane/lane.h"
#include "sidewarp/mutex.h"

namespace sidewarp::server {

// It decodes its lanes' requests and encodes their answers, which leaves an executor only the
// launching. It spins for `spin` after its last work, then sleeps. Thread-safe.
class Poller {
 public:
  Poller(const Services& services, Duration spin);
  // Waits for the drain, or if none has begun, cancels all calls and waits for those launched.
  ~Poller();

  // REQUIRES: the drain has not begun.
  void Add(std::shared_ptr<FileDescriptor> socket, std::shared_ptr<Buffer> memory,
           std::shared_ptr<const Grant> grant);

  // Stops reading requests, and closes each lane when its calls are answered. At `deadline` it
  // cancels them. Only the first call counts.
  void BeginDrain(Time deadline);
  void AwaitDrain();

  size_t lanes() const { return lane_count_; }

 private:
  template <class Change>
  void Post(Change change);

  void Run();
  // Does what there is to do, and says whether there was anything.
  bool Sweep();
  void ReadMail();
  void Sleep();
  // Reads wake-ups and notices clients that have gone.
  void WatchSockets(int timeout_millis);
  void CloseFinishedLanes();

  const Services& services_;
  const Duration spin_;
  Doorbell doorbell_;
  std::atomic<size_t> lane_count_ = 0;

  Mutex mutex_;
  std::vector<std::unique_ptr<Lane>> new_lanes_ ABSL_GUARDED_BY(mutex_);
  std::vector<Lane::Call*> finished_ ABSL_GUARDED_BY(mutex_);
  std::optional<Time> posted_drain_ ABSL_GUARDED_BY(mutex_);
  bool sleeping_ ABSL_GUARDED_BY(mutex_) = false;
  std::atomic<bool> has_mail_ = false;  // Written under the mutex, read without while spinning.

  // The thread's own.
  std::vector<std::unique_ptr<Lane>> lanes_;
  std::vector<Lane::Call*> to_answer_;
  std::optional<Time> drain_deadline_;

  std::thread thread_;
};

}  // namespace sidewarp::server

#endif  // SIDEWARP_SERVER_TRANSPORT_LANE_POLLER_H_
