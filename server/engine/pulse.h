// Lets one thread see whether another's work is moving, with no clock and no lock.
#ifndef SIDEWARP_SERVER_ENGINE_PULSE_H_
#define SIDEWARP_SERVER_ENGINE_PULSE_H_

#include <atomic>
#include <cstdint>

namespace sidewarp::server {

// One thread at a time beats it, and any may read it.
class Pulse {
 public:
  // Work has begun, or some has finished. `busy` says whether there is more to wait for.
  void Beat(bool busy) { reading_.store(busy ? ++beats_ : kIdle, std::memory_order_relaxed); }

  static constexpr uint64_t kIdle = 0;
  // kIdle, or a number that no other beat has.
  uint64_t Read() const { return reading_.load(std::memory_order_relaxed); }

 private:
  uint64_t beats_ = 0;
  std::atomic<uint64_t> reading_ = kIdle;
};

}  // namespace sidewarp::server

#endif  // SIDEWARP_SERVER_ENGINE_PULSE_H_
