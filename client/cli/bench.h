// `sidewarp bench`: load on a server, with results checked.
#ifndef SIDEWARP_CLIENT_CLI_BENCH_H_
#define SIDEWARP_CLIENT_CLI_BENCH_H_

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cli/commands.h"
#include "sidewarp/client.h"

namespace sidewarp::cli {

enum class Arrivals : uint8_t { kPoisson, kEven };

struct BenchFlags {
  int DepthOrDefault() const { return depth.value_or(offered.empty() ? 1 : 32); }

  int clients = 1;
  std::optional<int> depth;
  // Without either of these the loop is closed.
  std::optional<double> rate;              // Of each client.
  std::vector<double> offered;             // Of all clients together, one rate after another.
  Arrivals arrivals = Arrivals::kPoisson;  // Of `offered`.
  double seconds = 3;
  double warmup_seconds = 0.5;
  bool heap_tensors = false;
  bool timing = false;
  bool json = false;
};

struct LookupShape {
  int tables = 26;
  int64_t rows = 100'000;
  int64_t dim = 128;
  int64_t batch = 1;
  int64_t bag_size = 20;
  DType dtype = DType::kFloat16;
  std::optional<DType> out_dtype;
  bool keep = false;
};

struct AttentionShape {
  int64_t batch = 1;
  int64_t heads = 8;
  std::optional<int64_t> kv_heads;
  int64_t queries = 128;
  std::optional<int64_t> keys;
  int64_t dim = 128;
  DType dtype = DType::kBFloat16;
  Layout layout = Layout::kBshd;
  bool causal = false;
};

struct DecodeShape {
  int64_t caches = 1;
  int64_t length = 1024;
  int64_t tokens = 1;
  int heads = 32;
  int kv_heads = 8;
  int dim = 128;
  DType dtype = DType::kBFloat16;
  bool fp8 = false;
};

absl::Status BenchLookup(const ServerFlags& server, const BenchFlags& flags,
                         const LookupShape& shape);
absl::Status BenchAttention(const ServerFlags& server, const BenchFlags& flags,
                            const AttentionShape& shape);
absl::Status BenchDecode(const ServerFlags& server, const BenchFlags& flags,
                         const DecodeShape& shape);
absl::Status BenchPing(const ServerFlags& server, const BenchFlags& flags,
                       const PingRequest& request);

// One of the calls that a client has in flight, with tensors of its own. It is made again and
// again.
class Probe {
 public:
  virtual ~Probe() = default;

  // Of the tensors and payloads, both ways added.
  virtual size_t bytes() const = 0;

  // These are not timed.
  virtual void Refresh() {}
  virtual absl::Status Check() = 0;
  virtual void NoteRefusal() {}  // The last call had no effect.

  // Either Run, or Start and later Wait. They return the server's timing, if that was asked for.
  using Outcome = absl::StatusOr<std::optional<Timing>>;
  virtual Outcome Run(const CallOptions& options) = 0;
  virtual void Start(const CallOptions& options) = 0;
  virtual Outcome Wait() = 0;
  // Whether the call that was started has ended within `patience`.
  virtual bool WaitFor(std::chrono::nanoseconds patience) = 0;
};

// For probes.
absl::StatusOr<Tensor> NewTensor(const Client& client, const BenchFlags& flags, DType dtype,
                                 Shape shape);
absl::Status CheckHeads(int64_t heads, int64_t kv_heads);
template <class Result>
Probe::Outcome OutcomeOf(absl::StatusOr<Result> result) {
  if (!result.ok()) return result.status();
  return std::move(result->timing);
}

using ProbeMaker =
    std::function<absl::StatusOr<std::unique_ptr<Probe>>(const Client& client, uint64_t seed)>;

// Runs the load and prints its figures under the heading `workload`.
absl::Status Measure(const ServerFlags& server, const BenchFlags& flags,
                     const std::string& workload, const ProbeMaker& make_probe);

}  // namespace sidewarp::cli

#endif  // SIDEWARP_CLIENT_CLI_BENCH_H_
