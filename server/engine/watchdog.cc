#include "server/engine/watchdog.h"

#include <pthread.h>

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"

namespace sidewarp::server {
namespace {

// A long job may take this many times its estimate, as on a CPU that is shared.
constexpr int kEstimateSlack = 20;

struct Watched {
  Executor* executor;
  const Pulse* pulse;
  uint64_t reading = Pulse::kIdle;
  Duration still{0};
};

}  // namespace

Watchdog::Watchdog(const DevicePool& pool, Duration patience) {
  if (patience == Duration(0)) return;
  thread_ = std::jthread(
      [this, &pool, patience](const std::stop_token& stop) { Watch(stop, pool, patience); });
}

void Watchdog::Watch(const std::stop_token& stop, const DevicePool& pool, Duration patience) {
  pthread_setname_np(pthread_self(), "sw-watchdog");
  std::vector<Watched> watched;
  for (const PoolMember& member : pool.members()) {
    for (const Pulse* pulse : member.executor->pulses()) {
      watched.push_back({member.executor.get(), pulse});
    }
  }
  const Duration tick =
      std::clamp<Duration>(patience / 10, std::chrono::milliseconds(1), std::chrono::seconds(1));
  std::mutex mutex;
  std::condition_variable_any stopped;
  std::unique_lock lock(mutex);
  while (!stopped.wait_for(lock, stop, tick, [&] { return stop.stop_requested(); })) {
    for (auto& [executor, pulse, reading, still] : watched) {
      // Before the pulse, which a long job beats before its load goes.
      const Duration allowed = patience + kEstimateSlack * executor->long_load();
      const uint64_t last = std::exchange(reading, pulse->Read());
      // Ticks are counted, not the clock's time, which would blame a device for a frozen process.
      still = reading != Pulse::kIdle && reading == last ? still + tick : Duration(0);
      if (still < allowed) continue;
      any_hung_ = true;
      executor->Fail(absl::DeadlineExceededError(
          absl::StrCat("it finished nothing for ", std::chrono::duration<double>(still).count(),
                       " seconds (--watchdog-seconds)")));
    }
  }
}

}  // namespace sidewarp::server
