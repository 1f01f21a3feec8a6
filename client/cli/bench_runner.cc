// Runs the clients of `sidewarp bench`, and reports their figures.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <latch>
#include <thread>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "client/cli/bench.h"
#include "client/cli/bench_loops.h"
#include "client/cli/text_table.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::cli {
namespace {

// One client, on a connection and a thread of its own.
struct Worker {
  Client client;
  std::vector<std::unique_ptr<Probe>> probes;
};

struct Phase {
  Samples samples;
  double seconds = 0;
  std::optional<double> requests_per_launch;
};

// `rate` is that of all workers together. Without it the loop is closed.
absl::StatusOr<Phase> RunPhase(const std::vector<Worker>& workers, const CallOptions& options,
                               const BenchFlags& flags, std::optional<double> rate,
                               double seconds) {
  BenchClock::time_point begin;
  const auto loop = [&](size_t i, Samples& samples) {
    const BenchClock::time_point end = begin + Seconds(seconds);
    if (!rate) return ClosedLoop(workers[i].probes, options, end, samples);
    const bool offered = !flags.offered.empty();
    // The workers take turns, instead of all calling at once.
    return OpenLoop(workers[i].probes, options,
                    {.first = begin + Seconds(static_cast<double>(i) / *rate),
                     .end = end,
                     .rate = *rate / flags.clients,
                     .arrivals = offered ? flags.arrivals : Arrivals::kEven,
                     .seed = i,
                     .counts_refusals = offered},
                    samples);
  };
  std::vector<Samples> samples(workers.size());
  std::vector<absl::Status> statuses(workers.size());
  {
    std::latch go(1);
    std::vector<std::jthread> threads;
    threads.reserve(workers.size());
    for (size_t i = 0; i < workers.size(); ++i) {
      threads.emplace_back([&, i] {
        Samples own;  // Not in `samples`, where neighbours would share a cache line.
        go.wait();
        statuses[i] = loop(i, own);
        samples[i] = std::move(own);
      });
    }
    begin = BenchClock::now();
    go.count_down();
  }
  // An open loop's last call may end early.
  Phase phase = {.seconds = std::max(
                     seconds, std::chrono::duration<double>(BenchClock::now() - begin).count())};
  for (size_t i = 0; i < workers.size(); ++i) {
    SW_RETURN_IF_ERROR(statuses[i]);
    phase.samples.Append(samples[i]);
  }
  return phase;
}

// So that no call of an open loop is the first to use its memory, and one that can never be
// admitted is an error rather than a count.
absl::Status CallEachOnce(const std::vector<Worker>& workers, const CallOptions& options) {
  Samples unused;
  for (const Worker& worker : workers) {
    for (const auto& probe : worker.probes) {
      SW_RETURN_IF_ERROR(ClosedLoop({&probe, 1}, options, {}, unused));
    }
  }
  return absl::OkStatus();
}

std::optional<double> Quantile(std::vector<float>& values, double fraction) {
  if (values.empty()) return std::nullopt;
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

std::vector<Figure> FiguresOf(Phase& phase, size_t bytes_per_call) {
  Samples& samples = phase.samples;
  const auto calls = static_cast<double>(samples.latency.size());
  const auto bytes = static_cast<double>(bytes_per_call);
  std::vector<Figure> figures = {
      {"calls", "calls", 0, calls},
      {"seconds", "seconds", 2, phase.seconds},
      {"bytes_per_call", "bytes a call, both ways", 0, bytes},
      {"calls_per_second", "calls/s", 1, calls / phase.seconds},
      {"gb_per_second", "GB/s, both ways", 3, calls * bytes / phase.seconds / 1e9},
      {"p50_us", "p50 (us)", 1, Quantile(samples.latency, 0.5)},
      {"p99_us", "p99 (us)", 1, Quantile(samples.latency, 0.99)},
      {"requests_per_launch", "requests per launch", 2, phase.requests_per_launch}};
  if (!samples.in_server.empty()) {
    figures.insert(
        figures.end(),
        {{"server_p50_us", "in the server, p50 (us)", 1, Quantile(samples.in_server, 0.5)},
         {"queue_p50_us", "  queued", 1, Quantile(samples.queue, 0.5)},
         {"copy_p50_us", "  copying", 1, Quantile(samples.copy, 0.5)},
         {"kernel_p50_us", "  in the kernel", 1, Quantile(samples.kernel, 0.5)}});
  }
  return figures;
}

std::vector<Figure> FiguresAtRate(double offered, Phase& phase, size_t bytes_per_call) {
  Samples& samples = phase.samples;
  std::vector<Figure> figures = FiguresOf(phase, bytes_per_call);
  figures.insert(figures.begin(), {.key = "offered_per_second", .value = offered});
  figures.insert(figures.end(), {{.key = "p90_us", .value = Quantile(samples.latency, 0.9)},
                                 {.key = "p999_us", .value = Quantile(samples.latency, 0.999)},
                                 {.key = "late_p99_us", .value = Quantile(samples.lateness, 0.99)},
                                 {.key = "refused", .value = samples.refused},
                                 {.key = "unsent", .value = samples.unsent}});
  return figures;
}

std::string JsonMembers(const std::vector<Figure>& figures) {
  return absl::StrJoin(figures, ", ", [](std::string* text, const Figure& figure) {
    absl::StrAppendFormat(text, R"("%s": %s)", figure.key,
                          figure.value ? absl::StrFormat("%.9g", *figure.value) : "null");
  });
}

void PrintFigures(const std::vector<Figure>& figures) {
  for (const Figure& figure : figures) {
    if (figure.value)
      absl::PrintF("  %-24s %12.*f\n", figure.label, figure.decimals, *figure.value);
  }
}

void PrintRates(const std::vector<std::vector<Figure>>& points, bool with_timing) {
  std::vector<std::pair<std::string, std::string_view>> columns = {
      {"OFFERED/S", "offered_per_second"},
      {"SERVED/S", "calls_per_second"},
      {"P50", "p50_us"},
      {"P99", "p99_us"},
      {"P99.9", "p999_us"},
      {"LATE P99", "late_p99_us"},
      {"BATCH", "requests_per_launch"},
      {"REFUSED", "refused"},
      {"UNSENT", "unsent"}};
  if (with_timing) {
    columns.insert(columns.end(), {{"SERVER", "server_p50_us"},
                                   {"QUEUE", "queue_p50_us"},
                                   {"COPY", "copy_p50_us"},
                                   {"KERNEL", "kernel_p50_us"}});
  }
  std::vector<std::string> headings;
  headings.reserve(columns.size());
  for (const auto& [heading, key] : columns) headings.push_back(heading);
  TextTable table(headings, 0);
  for (const std::vector<Figure>& figures : points) {
    std::vector<std::string> cells;
    for (const auto& [heading, key] : columns) {
      const auto figure = std::ranges::find(figures, key, &Figure::key);
      if (figure == figures.end() || !figure->value) {
        cells.emplace_back("-");
      } else if (key.ends_with("_us")) {
        cells.push_back(TimeText(*figure->value / 1e6));
      } else {
        cells.push_back(
            absl::StrFormat("%.*f", key == "requests_per_launch" ? 2 : 0, *figure->value));
      }
    }
    table.AddRow(std::move(cells));
  }
  for (const std::string& line : table.Lines()) absl::PrintF("%s\n", line);
}

// There is a point for each offered rate, or else just one.
void Report(const std::string& workload, std::string_view transport, const BenchFlags& flags,
            const std::vector<std::vector<Figure>>& points) {
  const std::string_view arrivals = flags.arrivals == Arrivals::kEven ? "even" : "poisson";
  if (flags.json) {
    absl::PrintF(R"({"workload": "%s", "transport": "%s", "clients": %d, "depth": %d, )", workload,
                 transport, flags.clients, flags.DepthOrDefault());
    if (flags.offered.empty()) {
      absl::PrintF("%s}\n", JsonMembers(points[0]));
    } else {
      absl::PrintF(R"("arrivals": "%s", "points": [)", arrivals);
      for (const auto& point : points) {
        absl::PrintF("%s{%s}", &point == points.data() ? "" : ", ", JsonMembers(point));
      }
      absl::PrintF("]}\n");
    }
    return;
  }
  absl::PrintF("%s\ntransport: %s, clients: %d, calls in flight each: ", workload, transport,
               flags.clients);
  if (flags.offered.empty()) {
    absl::PrintF("%d\n\n", flags.DepthOrDefault());
    PrintFigures(points[0]);
  } else {
    absl::PrintF("up to %d, arrivals: %s\n\n", flags.DepthOrDefault(), arrivals);
    PrintRates(points, flags.timing);
  }
}

}  // namespace

absl::Status Measure(const ServerFlags& server, const BenchFlags& flags,
                     const std::string& workload, const ProbeMaker& make_probe) {
  // The status comes over gRPC, whose threads and connection the workers need not share.
  SW_ASSIGN_OR_RETURN(const Client control, Connect(server, Transport::kUnary));

  // Ids differ from run to run, so that none finds its rows in a cache.
  uint64_t seed = BenchClock::now().time_since_epoch().count();
  std::vector<Worker> workers;
  for (int i = 0; i < flags.clients; ++i) {
    // All use the way that the first got, rather than some falling back.
    ServerFlags worker_flags = server;
    if (i > 0 && server.transport == Transport::kAuto) {
      worker_flags.transport = workers[0].client.has_lane() ? Transport::kLane : Transport::kGrpc;
    }
    SW_ASSIGN_OR_RETURN(Client client, Connect(worker_flags));
    Worker& worker = workers.emplace_back(std::move(client));
    for (int j = 0; j < flags.DepthOrDefault(); ++j) {
      SW_ASSIGN_OR_RETURN(worker.probes.emplace_back(), make_probe(worker.client, ++seed));
    }
  }

  const CallOptions options = CallOptionsOf(server);
  const auto measure = [&](std::optional<double> rate) -> absl::StatusOr<Phase> {
    SW_RETURN_IF_ERROR(RunPhase(workers, options, flags, rate, flags.warmup_seconds).status());
    SW_ASSIGN_OR_RETURN(const ServerStatus before, control.GetStatus(options));
    SW_ASSIGN_OR_RETURN(Phase phase, RunPhase(workers, options, flags, rate, flags.seconds));
    SW_ASSIGN_OR_RETURN(const ServerStatus after, control.GetStatus(options));
    phase.requests_per_launch = RequestsPerLaunch(before, after);
    return phase;
  };
  const size_t bytes = workers[0].probes[0]->bytes();
  std::vector<std::vector<Figure>> points;
  if (flags.offered.empty()) {
    SW_ASSIGN_OR_RETURN(Phase phase, measure(flags.rate ? std::optional(*flags.rate * flags.clients)
                                                        : std::nullopt));
    points.push_back(FiguresOf(phase, bytes));
  } else {
    SW_RETURN_IF_ERROR(CallEachOnce(workers, options));
  }
  for (const double rate : flags.offered) {
    SW_ASSIGN_OR_RETURN(Phase phase, measure(rate));
    points.push_back(FiguresAtRate(rate, phase, bytes));
  }
  const bool unary = server.transport == Transport::kUnary;
  Report(workload, workers[0].client.has_lane() ? "lane" : (unary ? "unary" : "stream"), flags,
         points);
  return absl::OkStatus();
}

}  // namespace sidewarp::cli
