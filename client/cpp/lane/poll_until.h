#ifndef SIDEWARP_CLIENT_CPP_LANE_POLL_UNTIL_H_
#define SIDEWARP_CLIENT_CPP_LANE_POLL_UNTIL_H_

#include <poll.h>

#include <cerrno>
#include <span>

#include "client/cpp/deadline.h"

namespace sidewarp::internal {

// Whether any of `watched` became ready before `deadline`.
inline bool PollUntil(std::span<pollfd> watched, Deadline deadline) {
  while (true) {
    const int64_t nanos = TimeLeft(deadline).count();
    const timespec left = {.tv_sec = nanos / 1'000'000'000, .tv_nsec = nanos % 1'000'000'000};
    const int ready =
        ppoll(watched.data(), watched.size(), deadline == kNever ? nullptr : &left, nullptr);
    if (ready >= 0 || errno != EINTR) return ready > 0;
  }
}

}  // namespace sidewarp::internal

#endif  // SIDEWARP_CLIENT_CPP_LANE_POLL_UNTIL_H_
