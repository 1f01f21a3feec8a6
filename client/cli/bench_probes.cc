// The workloads of `sidewarp bench`.
#include <unistd.h>

#include <algorithm>
#include <vector>

#include "absl/strings/str_format.h"
#include "client/cli/bench.h"
#include "client/cli/reference.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::cli {
namespace {

class LookupProbe final : public Probe {
 public:
  LookupProbe(Client client, LookupRequest request, const reference::Tables& tables, uint64_t seed)
      : client_(std::move(client)),
        request_(std::move(request)),
        tables_(tables),
        counter_(reference::Scramble(seed)) {}

  size_t bytes() const override {
    return request_.ids.bytes().size() + request_.lengths.bytes().size() +
           request_.out.bytes().size();
  }
  void Refresh() override {
    reference::FillWithIds(request_.ids, tables_.specs()[0].rows, ++counter_);
  }
  // One element each time, since checking takes cores from the calls. With fresh ids, a stale
  // result fails too.
  absl::Status Check() override {
    const auto random = static_cast<int64_t>(reference::Scramble(counter_) >> 1);
    const int64_t bags = request_.lengths.shape()[0];
    return tables_.CheckBag(request_, request_.out, random % bags,
                            random / bags % tables_.specs()[0].dim);
  }
  Outcome Run(const CallOptions& options) override {
    return OutcomeOf(client_.Lookup(request_, options));
  }
  void Start(const CallOptions& options) override {
    future_ = client_.StartLookup(request_, options);
  }
  Outcome Wait() override { return OutcomeOf(future_->Get()); }
  bool WaitFor(std::chrono::nanoseconds patience) override { return future_->WaitFor(patience); }

 private:
  const Client client_;
  const LookupRequest request_;
  const reference::Tables& tables_;
  uint64_t counter_;
  std::optional<Future<LookupResult>> future_;
};

class AttentionProbe final : public Probe {
 public:
  AttentionProbe(Client client, AttentionRequest request)
      : client_(std::move(client)), request_(std::move(request)) {
    const Shape& shape = request_.out.shape();
    const int64_t rows = shape[0] * shape[1] * shape[2];
    for (const int64_t row : {int64_t{0}, rows / 3, rows - 1}) {
      expected_.emplace_back(row, reference::AttentionRow(request_, row));
    }
  }

  size_t bytes() const override {
    return 2 * (request_.q.bytes().size() + request_.k.bytes().size());
  }
  // Makes NaNs of the rows that are checked, so that a stale result fails.
  void Refresh() override {
    for (const auto& [row, values] : expected_) {
      const size_t size = values.size() * SizeOf(request_.out.dtype());
      std::ranges::fill(request_.out.mutable_bytes().subspan(row * size, size), std::byte{0xFF});
    }
  }
  absl::Status Check() override {
    for (const auto& [row, values] : expected_) {
      SW_RETURN_IF_ERROR(reference::CheckRow(request_.out, row, values));
    }
    return absl::OkStatus();
  }
  Outcome Run(const CallOptions& options) override {
    return OutcomeOf(client_.Attention(request_, options));
  }
  void Start(const CallOptions& options) override {
    future_ = client_.StartAttention(request_, options);
  }
  Outcome Wait() override { return OutcomeOf(future_->Get()); }
  bool WaitFor(std::chrono::nanoseconds patience) override { return future_->WaitFor(patience); }

 private:
  const Client client_;
  const AttentionRequest request_;
  std::vector<std::pair<int64_t, std::vector<float>>> expected_;
  std::optional<Future<AttentionResult>> future_;
};

class PingProbe final : public Probe {
 public:
  PingProbe(Client client, PingRequest request) : client_(std::move(client)), request_(request) {}

  size_t bytes() const override { return size_t{request_.request_bytes} + request_.reply_bytes; }
  absl::Status Check() override {
    if (reply_bytes_ == request_.reply_bytes) return absl::OkStatus();
    return absl::DataLossError(absl::StrFormat("wrong result: the reply has %d bytes instead of %d",
                                               reply_bytes_, request_.reply_bytes));
  }
  Outcome Run(const CallOptions& options) override { return Note(client_.Ping(request_, options)); }
  void Start(const CallOptions& options) override {
    future_ = client_.StartPing(request_, options);
  }
  Outcome Wait() override { return Note(future_->Get()); }
  bool WaitFor(std::chrono::nanoseconds patience) override { return future_->WaitFor(patience); }

 private:
  Outcome Note(const absl::StatusOr<PingResult>& result) {
    if (!result.ok()) return result.status();
    reply_bytes_ = result->reply_bytes;
    return std::nullopt;
  }

  const Client client_;
  const PingRequest request_;
  size_t reply_bytes_ = 0;
  std::optional<Future<PingResult>> future_;
};

}  // namespace

absl::StatusOr<Tensor> NewTensor(const Client& client, const BenchFlags& flags, DType dtype,
                                 Shape shape) {
  return flags.heap_tensors ? Tensor::Allocate(dtype, std::move(shape))
                            : client.Allocate(dtype, std::move(shape));
}

absl::Status CheckHeads(int64_t heads, int64_t kv_heads) {
  if (heads % kv_heads == 0) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrFormat(
      "--heads is %d; it must be a multiple of --kv-heads, which is %d", heads, kv_heads));
}

absl::Status BenchLookup(const ServerFlags& server, const BenchFlags& flags,
                         const LookupShape& shape) {
  const reference::Tables tables(shape.tables, shape.rows, shape.dim, shape.dtype);
  const DType out_dtype = shape.out_dtype.value_or(shape.dtype);
  // The name says what the tables hold, so a kept model of that name is the right one. One that
  // will be unloaded is this process's alone.
  std::string model = absl::StrFormat("bench-%dx%dx%d-%s", shape.tables, shape.rows, shape.dim,
                                      NameOf(shape.dtype));
  if (!shape.keep) absl::StrAppendFormat(&model, "-%d", getpid());
  SW_ASSIGN_OR_RETURN(const Client control, Connect(server, Transport::kUnary));
  SW_ASSIGN_OR_RETURN(const ServerStatus now, control.GetStatus(CallOptionsOf(server)));
  if (!shape.keep || std::ranges::count(now.models, model, &ModelStatus::name) == 0) {
    SW_RETURN_IF_ERROR(control.StreamTables(model, tables.specs(), tables.reader()).status());
  }

  const auto make_probe = [&](const Client& client,
                              uint64_t seed) -> absl::StatusOr<std::unique_ptr<Probe>> {
    const int64_t bags = shape.tables * shape.batch;
    LookupRequest request = {
        .model = model, .features = tables.names(), .return_timing = flags.timing};
    SW_ASSIGN_OR_RETURN(request.ids,
                        NewTensor(client, flags, DType::kInt32, {bags * shape.bag_size}));
    SW_ASSIGN_OR_RETURN(request.lengths, NewTensor(client, flags, DType::kInt32, {bags}));
    SW_ASSIGN_OR_RETURN(
        request.out, NewTensor(client, flags, out_dtype, {shape.batch, shape.tables * shape.dim}));
    std::ranges::fill(request.lengths.mutable_values<int32_t>(), shape.bag_size);
    return std::make_unique<LookupProbe>(client, std::move(request), tables, seed);
  };
  absl::Status status =
      Measure(server, flags,
              absl::StrFormat("lookup: %d %s tables of %d x %d, batch %d, %d ids a bag, %s out",
                              shape.tables, NameOf(shape.dtype), shape.rows, shape.dim, shape.batch,
                              shape.bag_size, NameOf(out_dtype)),
              make_probe);
  if (!shape.keep) status.Update(control.UnloadModel(model, CallOptionsOf(server)));
  return status;
}

absl::Status BenchAttention(const ServerFlags& server, const BenchFlags& flags,
                            const AttentionShape& shape) {
  const int64_t kv_heads = shape.kv_heads.value_or(shape.heads);
  const int64_t keys = shape.keys.value_or(shape.queries);
  SW_RETURN_IF_ERROR(CheckHeads(shape.heads, kv_heads));
  const auto make_probe = [&](const Client& client,
                              uint64_t seed) -> absl::StatusOr<std::unique_ptr<Probe>> {
    AttentionRequest request = {
        .layout = shape.layout, .causal = shape.causal, .return_timing = flags.timing};
    seed = reference::Scramble(seed);
    for (Tensor* tensor : {&request.q, &request.k, &request.v, &request.out}) {
      Shape extents = tensor == &request.k || tensor == &request.v
                          ? Shape{shape.batch, keys, kv_heads, shape.dim}
                          : Shape{shape.batch, shape.queries, shape.heads, shape.dim};
      if (shape.layout == Layout::kBhsd) std::swap(extents[1], extents[2]);
      SW_ASSIGN_OR_RETURN(*tensor, NewTensor(client, flags, shape.dtype, extents));
      reference::FillRandomly(*tensor, ++seed);
    }
    return std::make_unique<AttentionProbe>(client, std::move(request));
  };
  return Measure(server, flags,
                 absl::StrFormat("attention: %s, batch %d, %d heads on %d, %d queries, %d keys, "
                                 "dim %d%s",
                                 NameOf(shape.dtype), shape.batch, shape.heads, kv_heads,
                                 shape.queries, keys, shape.dim, shape.causal ? ", causal" : ""),
                 make_probe);
}

absl::Status BenchPing(const ServerFlags& server, const BenchFlags& flags,
                       const PingRequest& request) {
  return Measure(
      server, flags,
      absl::StrFormat("ping: %d bytes there, %d back", request.request_bytes, request.reply_bytes),
      [&](const Client& client, uint64_t) { return std::make_unique<PingProbe>(client, request); });
}

}  // namespace sidewarp::cli
