// The server's notion of time.
#ifndef SIDEWARP_SERVER_BASE_CLOCK_H_
#define SIDEWARP_SERVER_BASE_CLOCK_H_

#include <chrono>

namespace sidewarp::server {

using Clock = std::chrono::steady_clock;
using Time = Clock::time_point;
using Duration = std::chrono::nanoseconds;

inline constexpr Time kNever = Time::max();

// `wait` after `now`, or kNever if that is too far off to matter.
inline Time DeadlineAfter(Time now, std::chrono::duration<double> wait) {
  return wait > std::chrono::years(10) ? kNever : now + std::chrono::duration_cast<Duration>(wait);
}

}  // namespace sidewarp::server

#endif  // SIDEWARP_SERVER_BASE_CLOCK_H_
