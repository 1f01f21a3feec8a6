// The two ways in which a client of `sidewarp bench` makes calls.
#ifndef SIDEWARP_CLIENT_CLI_BENCH_LOOPS_H_
#define SIDEWARP_CLIENT_CLI_BENCH_LOOPS_H_

#include <chrono>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "client/cli/bench.h"

namespace sidewarp::cli {

using BenchClock = std::chrono::steady_clock;
using Probes = std::span<const std::unique_ptr<Probe>>;

struct Samples {
  void Append(const Samples& other);

  // In microseconds, one entry for each call that succeeded.
  std::vector<float> latency;
  std::vector<float> queue;
  std::vector<float> copy;
  std::vector<float> kernel;
  std::vector<float> in_server;
  // Of an open loop: how long after it was due each call was sent, and those that had no result.
  std::vector<float> lateness;
  int64_t refused = 0;
  int64_t unsent = 0;
};

// When one client's calls are due.
struct Schedule {
  BenchClock::time_point first;
  BenchClock::time_point end;
  double rate = 0;
  Arrivals arrivals = Arrivals::kEven;
  uint64_t seed = 0;
  bool counts_refusals = false;  // Otherwise RESOURCE_EXHAUSTED is a failure like any other.
};

// Keeps each probe in flight until `end`, and makes each at least once.
absl::Status ClosedLoop(Probes probes, const CallOptions& options, BenchClock::time_point end,
                        Samples& samples);

// Sends each call when it is due, or as soon after that as a probe is free. It is timed from when
// it was due, so that a stall counts against every call that it holds up. Calls that are still
// unsent a second after the end are only counted.
absl::Status OpenLoop(Probes probes, const CallOptions& options, const Schedule& schedule,
                      Samples& samples);

}  // namespace sidewarp::cli

#endif  // SIDEWARP_CLIENT_CLI_BENCH_LOOPS_H_
