// The loop of `sidewarp bench`, and its report.
#include <algorithm>
#include <chrono>
#include <latch>
#include <thread>
#include <vector>

#include "absl/strings/str_format.h"
#include "client/cli/bench.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::cli {
namespace {

using Clock = std::chrono::steady_clock;

// One client, on a connection and a thread of its own.
struct Worker {
  Client client;
  std::vector<std::unique_ptr<Probe>> probes;
};

// In microseconds, one entry a call.
struct Samples {
  std::vector<float> latency;
  std::vector<float> queue;
  std::vector<float> copy;
  std::vector<float> kernel;
  std::vector<float> in_server;
};

struct Phase {
  Samples samples;
  double seconds = 0;
};

float Micros(std::chrono::nanoseconds time) { return static_cast<float>(time.count()) / 1000; }

// Sleeping alone would overshoot by more than a call takes.
void WaitUntil(Clock::time_point due) {
  std::this_thread::sleep_until(due - std::chrono::milliseconds(2));
  while (Clock::now() < due) std::this_thread::yield();
}

// Keeps each probe in flight until `end`, and makes each at least once. With a `rate`, a call is
// timed from when it was due, so that a stall counts against every call that it holds up.
absl::Status Loop(const Worker& worker, const CallOptions& options, std::optional<double> rate,
                  Clock::time_point end, Samples& samples) {
  Clock::time_point due = Clock::now();
  const size_t depth = worker.probes.size();
  std::vector<Clock::time_point> started(depth);
  const auto start = [&](size_t i) {
    worker.probes[i]->Refresh();
    if (rate) WaitUntil(due += Seconds(1 / *rate));
    started[i] = rate ? due : Clock::now();
    if (depth > 1) worker.probes[i]->Start(options);
  };
  for (size_t i = 0; i < depth; ++i) start(i);
  for (size_t i = 0, in_flight = depth; in_flight > 0; i = (i + 1) % depth) {
    Probe& probe = *worker.probes[i];
    SW_ASSIGN_OR_RETURN(const std::optional<Timing> timing,
                        depth > 1 ? probe.Wait() : probe.Run(options));
    const Clock::time_point now = Clock::now();
    samples.latency.push_back(Micros(now - started[i]));
    if (timing) {
      samples.queue.push_back(Micros(timing->queue));
      samples.copy.push_back(Micros(timing->copy));
      samples.kernel.push_back(Micros(timing->kernel));
      samples.in_server.push_back(Micros(timing->total));
    }
    SW_RETURN_IF_ERROR(probe.Check());
    if (now < end) {
      start(i);
    } else {
      --in_flight;
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Phase> RunPhase(const std::vector<Worker>& workers, const CallOptions& options,
                               std::optional<double> rate, double seconds) {
  std::vector<Samples> samples(workers.size());
  std::vector<absl::Status> statuses(workers.size());
  Clock::time_point begin;
  {
    std::latch go(1);
    std::vector<std::jthread> threads;
    threads.reserve(workers.size());
    for (size_t i = 0; i < workers.size(); ++i) {
      threads.emplace_back([&, i] {
        Samples own;  // Not in `samples`, where neighbours would share a cache line.
        go.wait();
        statuses[i] = Loop(workers[i], options, rate, begin + Seconds(seconds), own);
        samples[i] = std::move(own);
      });
    }
    begin = Clock::now();
    go.count_down();
  }
  Phase phase = {.seconds = std::chrono::duration<double>(Clock::now() - begin).count()};
  for (size_t i = 0; i < workers.size(); ++i) {
    SW_RETURN_IF_ERROR(statuses[i]);
    for (const auto part : {&Samples::latency, &Samples::queue, &Samples::copy, &Samples::kernel,
                            &Samples::in_server}) {
      std::vector<float>& all = phase.samples.*part;
      all.insert(all.end(), (samples[i].*part).begin(), (samples[i].*part).end());
    }
  }
  return phase;
}

double Quantile(std::vector<float>& values, double fraction) {
  const auto at =
      values.begin() + static_cast<int64_t>(fraction * static_cast<double>(values.size()));
  std::ranges::nth_element(values, at);
  return *at;
}

std::optional<double> RequestsPerLaunch(const ServerStatus& before, const ServerStatus& after) {
  int64_t requests = 0;
  int64_t launches = 0;
  for (const auto& [status, sign] : {std::pair(&before, -1), std::pair(&after, 1)}) {
    for (const DeviceStatus& device : status->devices) {
      requests += sign * device.launched_requests;
      launches += sign * device.launches;
    }
  }
  if (launches <= 0) return std::nullopt;
  return static_cast<double>(requests) / static_cast<double>(launches);
}

struct Figure {
  std::string_view key;
  std::string_view label;
  int decimals;
  std::optional<double> value;
};

void Report(const std::string& workload, std::string_view transport, const BenchFlags& flags,
            const std::vector<Figure>& figures) {
  if (flags.json) {
    absl::PrintF(R"({"workload": "%s", "transport": "%s", "clients": %d, "depth": %d)", workload,
                 transport, flags.clients, flags.depth);
    for (const Figure& figure : figures) {
      absl::PrintF(R"(, "%s": %s)", figure.key,
                   figure.value ? absl::StrFormat("%.9g", *figure.value) : "null");
    }
    absl::PrintF("}\n");
    return;
  }
  absl::PrintF("%s\ntransport: %s, clients: %d, calls in flight each: %d\n\n", workload, transport,
               flags.clients, flags.depth);
  for (const Figure& figure : figures) {
    if (figure.value)
      absl::PrintF("  %-24s %12.*f\n", figure.label, figure.decimals, *figure.value);
  }
}

}  // namespace

absl::Status Measure(const ServerFlags& server, const BenchFlags& flags,
                     const std::string& workload, const ProbeMaker& make_probe) {
  // The status comes over gRPC, whose threads and connection the workers need not share.
  SW_ASSIGN_OR_RETURN(const Client control, Connect(server, Transport::kUnary));

  // Ids differ from run to run, so that none finds its rows in a cache.
  uint64_t seed = Clock::now().time_since_epoch().count();
  std::vector<Worker> workers;
  for (int i = 0; i < flags.clients; ++i) {
    // All use the way that the first got, rather than some falling back.
    ServerFlags worker_flags = server;
    if (i > 0 && server.transport == Transport::kAuto) {
      worker_flags.transport = workers[0].client.has_lane() ? Transport::kLane : Transport::kGrpc;
    }
    SW_ASSIGN_OR_RETURN(Client client, Connect(worker_flags));
    Worker& worker = workers.emplace_back(std::move(client));
    for (int j = 0; j < flags.depth; ++j) {
      SW_ASSIGN_OR_RETURN(worker.probes.emplace_back(), make_probe(worker.client, ++seed));
    }
  }

  const CallOptions options = CallOptionsOf(server);
  SW_RETURN_IF_ERROR(RunPhase(workers, options, flags.rate, flags.warmup_seconds).status());
  SW_ASSIGN_OR_RETURN(const ServerStatus before, control.GetStatus(options));
  SW_ASSIGN_OR_RETURN(Phase phase, RunPhase(workers, options, flags.rate, flags.seconds));
  SW_ASSIGN_OR_RETURN(const ServerStatus after, control.GetStatus(options));

  Samples& samples = phase.samples;
  const auto calls = static_cast<double>(samples.latency.size());
  const auto bytes = static_cast<double>(workers[0].probes[0]->bytes());
  std::vector<Figure> figures = {
      {"calls", "calls", 0, calls},
      {"seconds", "seconds", 2, phase.seconds},
      {"bytes_per_call", "bytes a call, both ways", 0, bytes},
      {"calls_per_second", "calls/s", 1, calls / phase.seconds},
      {"gb_per_second", "GB/s, both ways", 3, calls * bytes / phase.seconds / 1e9},
      {"p50_us", "p50 (us)", 1, Quantile(samples.latency, 0.5)},
      {"p99_us", "p99 (us)", 1, Quantile(samples.latency, 0.99)},
      {"requests_per_launch", "requests per launch", 2, RequestsPerLaunch(before, after)}};
  if (!samples.in_server.empty()) {
    figures.insert(
        figures.end(),
        {{"server_p50_us", "in the server, p50 (us)", 1, Quantile(samples.in_server, 0.5)},
         {"queue_p50_us", "  queued", 1, Quantile(samples.queue, 0.5)},
         {"copy_p50_us", "  copying", 1, Quantile(samples.copy, 0.5)},
         {"kernel_p50_us", "  in the kernel", 1, Quantile(samples.kernel, 0.5)}});
  }
  const bool unary = server.transport == Transport::kUnary;
  Report(workload, workers[0].client.has_lane() ? "lane" : (unary ? "unary" : "stream"), flags,
         figures);
  return absl::OkStatus();
}

}  // namespace sidewarp::cli
