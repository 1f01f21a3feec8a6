// Notices a device that never finishes.
#ifndef SIDEWARP_SERVER_ENGINE_WATCHDOG_H_
#define SIDEWARP_SERVER_ENGINE_WATCHDOG_H_

#include <atomic>
#include <stop_token>
#include <thread>

#include "server/base/clock.h"
#include "server/engine/device_pool.h"

namespace sidewarp::server {

// Fails each device that has work and finishes none of it for `patience`, or for longer while it
// has long jobs. It has a thread of its own, since the executor's may be stuck in the driver.
class Watchdog {
 public:
  // With a `patience` of 0 it does nothing.
  Watchdog(const DevicePool& pool, Duration patience);

  // Only a restart frees what a hung device holds. Thread-safe.
  bool any_hung() const { return any_hung_; }

 private:
  void Watch(const std::stop_token& stop, const DevicePool& pool, Duration patience);

  std::atomic<bool> any_hung_ = false;
  std::jthread thread_;
};

}  // namespace sidewarp::server

#endif  // SIDEWARP_SERVER_ENGINE_WATCHDOG_H_
