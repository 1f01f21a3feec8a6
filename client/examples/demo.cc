// Sends attention calls and lookups from many threads at once, checks every result against plain
// arithmetic, and shows how the server fused them.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <functional>
#include <latch>
#include <string>
#include <thread>
#include <vector>

#include "absl/log/initialize.h"
#include "absl/strings/str_format.h"
#include "client/cli/reference.h"
#include "sidewarp/client.h"
#include "sidewarp/status_macros.h"

namespace {

namespace reference = sidewarp::reference;
using sidewarp::Client;
using sidewarp::DType;
using sidewarp::Tensor;
using Clock = std::chrono::steady_clock;

constexpr int kThreads = 16;
constexpr int kCallsPerThread = 8;
constexpr int kCalls = kThreads * kCallsPerThread;
constexpr auto kTimeout = std::chrono::seconds(60);

struct Answer {
  Tensor out;
  sidewarp::Timing timing;
};

// Makes calls number 0 to kCalls - 1 from all threads, then checks and describes them.
absl::Status RunConcurrently(const std::function<absl::StatusOr<Answer>(int)>& call,
                             const std::function<absl::Status(int, const Tensor&)>& check,
                             const std::function<std::string(int)>& describe) {
  std::vector<absl::StatusOr<Answer>> answers(kCalls);
  std::vector<double> micros(kCalls);
  {
    std::latch all_ready(kThreads);
    std::vector<std::jthread> threads;
    threads.reserve(kThreads);
    for (int thread = 0; thread < kThreads; ++thread) {
      threads.emplace_back([&, thread] {
        all_ready.arrive_and_wait();
        for (int i = thread; i < kCalls; i += kThreads) {
          const Clock::time_point start = Clock::now();
          answers[i] = call(i);
          micros[i] = std::chrono::duration<double, std::micro>(Clock::now() - start).count();
        }
      });
    }
  }

  double launches = 0;
  for (int i = 0; i < kCalls; ++i) {
    SW_RETURN_IF_ERROR(answers[i].status());
    SW_RETURN_IF_ERROR(check(i, answers[i]->out));
    launches += 1.0 / answers[i]->timing.requests_in_launch;
  }
  for (int i = 0; i < 4; ++i) {
    const std::vector<float> out = answers[i]->out.ToFloats();
    absl::PrintF("  %-34s -> %-16s %7.3f %7.3f %7.3f ...\n", describe(i),
                 sidewarp::ShapeText(answers[i]->out.shape()), out[0], out[1], out[2]);
  }
  std::ranges::sort(micros);
  absl::PrintF("  All %d results match the reference.\n", kCalls);
  absl::PrintF(
      "  %.0f launches on %s: %.1f requests per launch. Latency p50 %.0f us, p99 %.0f us.\n",
      launches, answers[0]->timing.device, kCalls / launches, micros[kCalls / 2],
      micros[kCalls * 99 / 100]);
  return absl::OkStatus();
}

absl::Status ShowAttention(const Client& client) {
  absl::PrintF("\nAttention: %d bfloat16 calls of mixed shapes from %d threads\n", kCalls,
               kThreads);
  std::vector<sidewarp::AttentionRequest> requests(kCalls);
  for (int i = 0; i < kCalls; ++i) {
    sidewarp::AttentionRequest& request = requests[i];
    const int64_t tokens = 8 + static_cast<int64_t>(reference::Scramble(i + 1) % 57);
    const int64_t dim = i % 2 == 0 ? 64 : 128;
    // Four query heads share two key and value heads.
    SW_ASSIGN_OR_RETURN(request.q, client.Allocate(DType::kBFloat16, {1, tokens, 4, dim}));
    SW_ASSIGN_OR_RETURN(request.k, client.Allocate(DType::kBFloat16, {1, tokens, 2, dim}));
    SW_ASSIGN_OR_RETURN(request.v, client.Allocate(DType::kBFloat16, {1, tokens, 2, dim}));
    reference::FillRandomly(request.q, i);
    reference::FillRandomly(request.k, i + kCalls);
    reference::FillRandomly(request.v, i + 2 * kCalls);
    request.causal = i % 4 >= 2;
    request.return_timing = true;
  }
  return RunConcurrently(
      [&](int i) -> absl::StatusOr<Answer> {
        SW_ASSIGN_OR_RETURN(const auto result,
                            client.Attention(requests[i], {.timeout = kTimeout}));
        return Answer{result.out, result.timing.value()};
      },
      [&](int i, const Tensor& out) {
        for (int64_t row = 0; row < out.shape()[1] * out.shape()[2]; ++row) {
          SW_RETURN_IF_ERROR(
              reference::CheckRow(out, row, reference::AttentionRow(requests[i], row)));
        }
        return absl::OkStatus();
      },
      [&](int i) {
        const sidewarp::Shape& shape = requests[i].q.shape();
        return absl::StrFormat("%d tokens, head dim %d%s", shape[1], shape[3],
                               requests[i].causal ? ", causal" : "");
      });
}

absl::Status ShowLookups(const Client& client) {
  constexpr int kTables = 8;
  constexpr int kRows = 10'000;
  const std::string model = "sidewarp-demo";
  absl::PrintF("\nLookups: %d calls from %d threads, on %d float16 tables of %d rows\n", kCalls,
               kThreads, kTables, kRows);
  const reference::Tables tables(kTables, kRows, /*dim=*/64, DType::kFloat16);
  SW_RETURN_IF_ERROR(client.StreamTables(model, tables.specs(), tables.reader()).status());

  std::vector<sidewarp::LookupRequest> requests(kCalls);
  for (int i = 0; i < kCalls; ++i) {
    sidewarp::LookupRequest& request = requests[i];
    const int64_t bags = int64_t{kTables} * (1 + i % 4);
    const int bag_size = 1 + static_cast<int>(reference::Scramble(i + 1) % 20);
    request = {.model = model, .features = tables.names(), .return_timing = true};
    SW_ASSIGN_OR_RETURN(request.lengths, client.Allocate(DType::kInt32, {bags}));
    SW_ASSIGN_OR_RETURN(request.ids, client.Allocate(DType::kInt32, {bags * bag_size}));
    std::ranges::fill(request.lengths.mutable_values<int32_t>(), bag_size);
    reference::FillWithIds(request.ids, kRows, i);
  }
  absl::Status status = RunConcurrently(
      [&](int i) -> absl::StatusOr<Answer> {
        SW_ASSIGN_OR_RETURN(const auto result, client.Lookup(requests[i], {.timeout = kTimeout}));
        return Answer{result.out, result.timing.value()};
      },
      [&](int i, const Tensor& out) {
        for (int64_t bag = 0; bag < requests[i].lengths.shape()[0]; ++bag) {
          SW_RETURN_IF_ERROR(tables.CheckBag(requests[i], out, bag));
        }
        return absl::OkStatus();
      },
      [&](int i) {
        const Tensor& lengths = requests[i].lengths;
        return absl::StrFormat("batch %d, %d ids a bag", lengths.shape()[0] / kTables,
                               lengths.values<int32_t>()[0]);
      });
  status.Update(client.UnloadModel(model));
  return status;
}

absl::Status Run(const std::string& address) {
  SW_ASSIGN_OR_RETURN(const Client client, Client::Connect(address));
  SW_ASSIGN_OR_RETURN(const sidewarp::ServerStatus server, client.GetStatus());
  absl::PrintF("Sidewarp %s at %s, over %s\n", server.version, address,
               client.has_lane() ? "the shared-memory lane" : "gRPC");
  for (const sidewarp::DeviceStatus& device : server.devices) {
    absl::PrintF("  %s: %s, %s backend\n", device.name, device.model, device.backend);
  }
  SW_RETURN_IF_ERROR(ShowAttention(client));
  return ShowLookups(client);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2 || argv[1][0] == '-') {
    std::fputs(
        "usage: sidewarp-demo ADDRESS\nADDRESS is a running server's HOST:PORT or unix:PATH.\n",
        stderr);
    return 2;
  }
  absl::InitializeLog();
  const absl::Status status = Run(argv[1]);
  if (!status.ok()) absl::FPrintF(stderr, "sidewarp-demo: %s\n", status.message());
  return status.ok() ? 0 : 1;
}
