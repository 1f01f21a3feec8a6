#include "client/cli/top.h"

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <condition_variable>
#include <cstdio>
#include <functional>
#include <memory>
#include <mutex>
#include <stop_token>
#include <thread>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "client/cli/screen.h"
#include "client/cli/top_page.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::cli {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::seconds kUsualPatience(3);

// Looks at one server again and again.
class Watcher {
 public:
  explicit Watcher(Client client) : client_(std::move(client)) {}

  Reading Look(const CallOptions& options) {
    absl::StatusOr<Reading> reading = Ask(options);
    if (reading.ok()) return *std::move(reading);
    earlier_.reset();
    return {.address = client_.address(), .failure = reading.status()};
  }

 private:
  absl::StatusOr<Reading> Ask(const CallOptions& options) {
    Reading reading = {.address = client_.address()};
    SW_ASSIGN_OR_RETURN(reading.status, client_.GetStatus(options));
    SW_ASSIGN_OR_RETURN(const std::string text, client_.GetMetrics(options));
    const Clock::time_point now = Clock::now();
    SW_ASSIGN_OR_RETURN(reading.metrics, Scrape::Parse(text));
    const std::string start = "sidewarp_start_time_seconds";
    if (earlier_ && earlier_->Sum(start) == reading.metrics.Sum(start)) {
      Scrape change = reading.metrics;
      change.Add(*earlier_, -1);
      reading.rates.Add(change, 1 / std::chrono::duration<double>(now - earlier_time_).count());
    }
    earlier_ = reading.metrics;
    earlier_time_ = now;
    return reading;
  }

  Client client_;
  std::optional<Scrape> earlier_;
  Clock::time_point earlier_time_;
};

// At once, so that the waits for servers that hang do not add up.
std::vector<Reading> LookAtAll(std::vector<Watcher>& watchers, const CallOptions& options) {
  std::vector<Reading> readings(watchers.size());
  std::vector<std::jthread> threads;
  threads.reserve(watchers.size());
  for (size_t i = 0; i < watchers.size(); ++i) {
    threads.emplace_back([&, i] { readings[i] = watchers[i].Look(options); });
  }
  threads.clear();
  return readings;
}

void SleepUnlessStopped(Clock::time_point until, const std::stop_token& stop) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any().wait_until(lock, stop, until, [] { return false; });
}

Page PageOf(std::vector<Reading> readings) {
  return std::bind_front(TopPage, std::move(readings), absl::Now());
}

absl::Status PrintPage(const Page& page) {
  for (const PageLine& line : page(SIZE_MAX)) absl::PrintF("%s\n", line.text);
  absl::PrintF("\n");
  return std::fflush(stdout) == 0 ? absl::OkStatus()
                                  : absl::ErrnoToStatus(errno, "cannot write the output");
}

}  // namespace

absl::Status Top(const ServerFlags& server, const TopFlags& flags) {
  SW_ASSIGN_OR_RETURN(const Client client, Connect(server, Transport::kUnary));
  const std::vector<Client> members = client.members();
  std::vector<Watcher> watchers(members.begin(), members.end());

  const std::stop_source quit;
  const CallOptions options = {.timeout = CallOptionsOf(server).timeout.value_or(kUsualPatience),
                               .stop = quit.get_token()};
  std::vector<Reading> readings = LookAtAll(watchers, options);
  if (std::ranges::none_of(readings, &absl::Status::ok, &Reading::failure)) {
    return readings.front().failure;
  }
  std::unique_ptr<Screen> screen;
  if (!flags.frames && !flags.plain && Screen::IsAvailable()) {
    SW_ASSIGN_OR_RETURN(screen, Screen::Open(quit));
    screen->Show(PageOf(std::move(readings)));  // It has no rates yet.
  }

  Clock::time_point last_look = Clock::now();
  for (int64_t frame = 0; !flags.frames || frame < *flags.frames; ++frame) {
    SleepUnlessStopped(last_look + Seconds(flags.interval_seconds), options.stop);
    last_look = Clock::now();
    Page page = PageOf(LookAtAll(watchers, options));
    if (quit.stop_requested()) break;
    if (screen) {
      screen->Show(std::move(page));
    } else {
      SW_RETURN_IF_ERROR(PrintPage(page));
    }
  }
  return absl::OkStatus();
}

}  // namespace sidewarp::cli
