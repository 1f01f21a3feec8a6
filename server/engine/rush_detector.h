// Tells when calls arrive so fast that the host's cores, not the device, set their rate.
#ifndef SIDEWARP_SERVER_ENGINE_RUSH_DETECTOR_H_
#define SIDEWARP_SERVER_ENGINE_RUSH_DETECTOR_H_

#include "server/base/clock.h"

namespace sidewarp::server {

// Not thread-safe.
class RushDetector {
 public:
  static constexpr Duration kWindow = std::chrono::milliseconds(1);
  static constexpr int kArrivals = 20;  // In a window.
  // It bridges the moments in which a busy host delivers nothing.
  static constexpr Duration kLasts = 5 * kWindow;

  // Notes an arrival, and says whether it is part of a rush.
  bool Arrive(Time now) {
    if (now - window_start_ >= kWindow) {
      window_start_ = now;
      arrivals_ = 0;
    }
    if (++arrivals_ >= kArrivals) until_ = now + kLasts;
    return Lasts(now);
  }

  bool Lasts(Time now) const { return now < until_; }

 private:
  Time window_start_;
  int arrivals_ = 0;
  Time until_;
};

}  // namespace sidewarp::server

#endif  // SIDEWARP_SERVER_ENGINE_RUSH_DETECTOR_H_
