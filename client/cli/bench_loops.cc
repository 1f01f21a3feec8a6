#include "client/cli/bench_loops.h"

#include <deque>
#include <optional>
#include <random>
#include <thread>
#include <utility>

#include "sidewarp/status_macros.h"

namespace sidewarp::cli {
namespace {

using Instant = BenchClock::time_point;

float Micros(std::chrono::nanoseconds time) { return static_cast<float>(time.count()) / 1000; }

absl::Status Record(Probe& probe, Instant start, Instant end, const Probe::Outcome& outcome,
                    Samples& samples) {
  SW_RETURN_IF_ERROR(outcome.status());
  samples.latency.push_back(Micros(end - start));
  if (const std::optional<Timing>& timing = *outcome) {
    samples.queue.push_back(Micros(timing->queue));
    samples.copy.push_back(Micros(timing->copy));
    samples.kernel.push_back(Micros(timing->kernel));
    samples.in_server.push_back(Micros(timing->total));
  }
  return probe.Check();
}

class Pacer {
 public:
  Pacer(Probes probes, const CallOptions& options, const Schedule& schedule, Samples& samples)
      : blocking_(probes.size() == 1),
        options_(options),
        schedule_(schedule),
        samples_(samples),
        random_(schedule.seed) {
    for (const auto& probe : probes) free_.push_back(probe.get());
  }

  absl::Status Run() {
    for (Instant now = BenchClock::now(); HasCallsToSend(now) || !flights_.empty();
         now = BenchClock::now()) {
      if (HasCallsToSend(now) && !free_.empty()) {
        // Ahead of its time, since that is not part of the call.
        if (!std::exchange(next_is_fresh_, true)) {
          free_.front()->Refresh();
        } else if (now >= due()) {
          SW_RETURN_IF_ERROR(Send(now));
        } else {
          Idle(due() - now);
        }
      } else {
        flights_.front().probe->WaitFor(kLookAround);
      }
      SW_RETURN_IF_ERROR(Collect());
    }
    if (const std::chrono::duration<double> behind = schedule_.end - due(); behind.count() >= 0) {
      samples_.unsent = 1 + static_cast<int64_t>(behind.count() * schedule_.rate);
    }
    return absl::OkStatus();
  }

 private:
  static constexpr std::chrono::seconds kGrace{1};
  // A thread that has slept may wake this late, which is more than a call takes.
  static constexpr std::chrono::milliseconds kOversleep{2};
  // How long one call is awaited before the others are looked at: they may overtake it.
  static constexpr std::chrono::microseconds kLookAround{50};

  struct Flight {
    Probe* probe;
    Instant due;
  };

  Instant due() const { return schedule_.first + Seconds(due_seconds_); }
  bool HasCallsToSend(Instant now) const {
    return due() <= schedule_.end && now < schedule_.end + kGrace;
  }
  void Advance() {
    const bool even = schedule_.arrivals == Arrivals::kEven;
    due_seconds_ += (even ? 1 : std::exponential_distribution<>()(random_)) / schedule_.rate;
  }

  void Idle(std::chrono::nanoseconds time_left) {
    if (time_left <= kOversleep) {
      std::this_thread::yield();
    } else if (flights_.empty()) {
      std::this_thread::sleep_for(time_left - kOversleep);
    } else {
      flights_.front().probe->WaitFor(kLookAround);
    }
  }

  absl::Status Send(Instant now) {
    const Flight flight = {free_.front(), due()};
    free_.pop_front();
    next_is_fresh_ = false;
    Advance();
    samples_.lateness.push_back(Micros(now - flight.due));
    if (blocking_) return Land(flight, flight.probe->Run(options_));
    flight.probe->Start(options_);
    flights_.push_back(flight);
    return absl::OkStatus();
  }

  absl::Status Collect() {
    for (auto flight = flights_.begin(); flight != flights_.end();) {
      if (flight->probe->WaitFor({})) {
        SW_RETURN_IF_ERROR(Land(*flight, flight->probe->Wait()));
        flight = flights_.erase(flight);
      } else {
        ++flight;
      }
    }
    return absl::OkStatus();
  }

  absl::Status Land(const Flight& flight, const Probe::Outcome& outcome) {
    const Instant now = BenchClock::now();
    free_.push_back(flight.probe);
    if (schedule_.counts_refusals && absl::IsResourceExhausted(outcome.status())) {
      ++samples_.refused;
      flight.probe->NoteRefusal();
      return absl::OkStatus();
    }
    return Record(*flight.probe, flight.due, now, outcome, samples_);
  }

  const bool blocking_;
  const CallOptions& options_;
  const Schedule& schedule_;
  Samples& samples_;
  std::mt19937_64 random_;
  double due_seconds_ = 0;
  std::deque<Probe*> free_;
  bool next_is_fresh_ = false;
  std::deque<Flight> flights_;
};

}  // namespace

void Samples::Append(const Samples& other) {
  for (const auto part : {&Samples::latency, &Samples::queue, &Samples::copy, &Samples::kernel,
                          &Samples::in_server, &Samples::lateness}) {
    (this->*part).insert((this->*part).end(), (other.*part).begin(), (other.*part).end());
  }
  refused += other.refused;
  unsent += other.unsent;
}

absl::Status ClosedLoop(Probes probes, const CallOptions& options, Instant end, Samples& samples) {
  const size_t depth = probes.size();
  std::vector<Instant> started(depth);
  const auto start = [&](size_t i) {
    probes[i]->Refresh();
    started[i] = BenchClock::now();
    if (depth > 1) probes[i]->Start(options);
  };
  for (size_t i = 0; i < depth; ++i) start(i);
  for (size_t i = 0, in_flight = depth; in_flight > 0; i = (i + 1) % depth) {
    Probe& probe = *probes[i];
    const Probe::Outcome outcome = depth > 1 ? probe.Wait() : probe.Run(options);
    const Instant now = BenchClock::now();
    SW_RETURN_IF_ERROR(Record(probe, started[i], now, outcome, samples));
    if (now < end) {
      start(i);
    } else {
      --in_flight;
    }
  }
  return absl::OkStatus();
}

absl::Status OpenLoop(Probes probes, const CallOptions& options, const Schedule& schedule,
                      Samples& samples) {
  return Pacer(probes, options, schedule, samples).Run();
}

}  // namespace sidewarp::cli
