// Ends the process in time, even if a thread is stuck in a device's driver.
#ifndef SIDEWARP_SERVER_EXIT_TIMER_H_
#define SIDEWARP_SERVER_EXIT_TIMER_H_

#include <atomic>
#include <cstdlib>
#include <future>
#include <thread>

#include "absl/log/log.h"
#include "server/base/clock.h"

namespace sidewarp::server {

// Exits at `deadline` unless it is dropped first. That loses nothing which a crash would not, and
// the data folder survives those.
class ExitTimer {
 public:
  explicit ExitTimer(Time deadline)
      : thread_([this, deadline, dropped = dropped_.get_future()] {
          if (dropped.wait_until(deadline) == std::future_status::ready) return;
          LOG(ERROR) << "the time to stop is up; exiting without waiting for the devices";
          std::_Exit(code_);
        }) {}
  ~ExitTimer() { dropped_.set_value(); }

  // It is 1 until then.
  void set_code(int code) { code_ = code; }

 private:
  std::atomic<int> code_ = 1;
  std::promise<void> dropped_;
  std::jthread thread_;
};

}  // namespace sidewarp::server

#endif  // SIDEWARP_SERVER_EXIT_TIMER_H_
