// --max-calls-per-second.
#ifndef SIDEWARP_SERVER_TRANSPORT_RATE_LIMIT_H_
#define SIDEWARP_SERVER_TRANSPORT_RATE_LIMIT_H_

#include <algorithm>
#include <atomic>
#include <cstdint>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "server/base/clock.h"

namespace sidewarp::server {

// Each call books its share of a second, and bookings reach at most a second ahead. So after a
// pause, a second's calls may come at once. Thread-safe.
class RateLimit {
 public:
  // REQUIRES: from 1 to 10^9.
  explicit RateLimit(int64_t per_second) : per_second_(per_second), share_(kSecond / per_second) {}

  absl::Status Take(Time now) {
    Time booked = booked_until_;
    Time next;
    do {
      next = std::max(booked, now) + share_;
      if (next > now + kSecond) {
        return absl::ResourceExhaustedError(
            absl::StrCat("the server takes at most ", per_second_,
                         " calls a second (--max-calls-per-second); try again shortly"));
      }
    } while (!booked_until_.compare_exchange_weak(booked, next));
    return absl::OkStatus();
  }

 private:
  static constexpr Duration kSecond = std::chrono::seconds(1);

  const int64_t per_second_;
  const Duration share_;
  std::atomic<Time> booked_until_ = Time::min();
};

}  // namespace sidewarp::server

#endif  // SIDEWARP_SERVER_TRANSPORT_RATE_LIMIT_H_
