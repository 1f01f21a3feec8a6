#ifndef SIDEWARP_CLIENT_CPP_DEADLINE_H_
#define SIDEWARP_CLIENT_CPP_DEADLINE_H_

#include <algorithm>
#include <chrono>
#include <optional>
#include <thread>

namespace sidewarp::internal {

using Clock = std::chrono::steady_clock;
using Deadline = Clock::time_point;

inline constexpr Deadline kNever = Deadline::max();

inline Deadline DeadlineAfter(std::optional<std::chrono::nanoseconds> timeout) {
  constexpr auto kForever = std::chrono::years(100);  // Much more would overflow the clock.
  if (!timeout || *timeout > kForever) return kNever;
  return Clock::now() + std::max(*timeout, std::chrono::nanoseconds(0));
}

inline bool HasPassed(Deadline deadline) { return deadline != kNever && Clock::now() >= deadline; }

inline std::chrono::nanoseconds TimeLeft(Deadline deadline) {
  if (deadline == kNever) return std::chrono::nanoseconds::max();
  return std::max(deadline - Clock::now(), std::chrono::nanoseconds(0));
}

// Sleeps before a call is sent again, longer for each of the `earlier` pauses.
inline void PauseBeforeRetry(int earlier) {
  std::this_thread::sleep_for(std::chrono::milliseconds(1 << std::min(earlier, 5)));
}

}  // namespace sidewarp::internal

#endif  // SIDEWARP_CLIENT_CPP_DEADLINE_H_
