// Lets a signal end a server that is still loading its models, which can take minutes.
#ifndef SIDEWARP_SERVER_START_INTERRUPTER_H_
#define SIDEWARP_SERVER_START_INTERRUPTER_H_

#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <stop_token>
#include <thread>

#include "absl/log/log.h"

namespace sidewarp::server {

// Until it is dropped, it exits at once on any of `signals`, which all threads must block. There is
// no call to drain yet, and the data folder survives crashes.
class StartInterrupter {
 public:
  explicit StartInterrupter(const sigset_t& signals)
      : thread_([signals](const std::stop_token& dropped) {
          constexpr timespec kTick = {.tv_nsec = 5'000'000};
          siginfo_t signal{};
          while (sigtimedwait(&signals, &signal, &kTick) < 0) {
            if (dropped.stop_requested()) return;
          }
          LOG(INFO) << "stopping before the server is ready";
          // The server signals itself when its last device fails.
          std::_Exit(signal.si_pid == getpid() ? 1 : 0);
        }) {}

 private:
  std::jthread thread_;
};

}  // namespace sidewarp::server

#endif  // SIDEWARP_SERVER_START_INTERRUPTER_H_
