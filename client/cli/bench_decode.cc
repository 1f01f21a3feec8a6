// `sidewarp bench decode`: steps of KV caches.
#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "client/cli/bench.h"
#include "client/cli/reference.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::cli {
namespace {

// A cache grows by at most this, or by one step, before it is cut back.
constexpr int64_t kDriftTokens = 32;

// The tokens from `start` on of a [tokens, heads, dim] tensor.
absl::StatusOr<Tensor> TokensOf(const Tensor& all, int64_t start, int64_t count) {
  const Shape& shape = all.shape();
  return all.View(all.dtype(), {count, shape[1], shape[2]},
                  start * shape[1] * shape[2] * SizeOf(all.dtype()));
}

absl::StatusOr<Tensor> RandomTokens(const DecodeShape& shape, int64_t count, uint64_t seed) {
  SW_ASSIGN_OR_RETURN(Tensor tokens,
                      Tensor::Allocate(shape.dtype, {count, shape.kv_heads, shape.dim}));
  reference::FillRandomly(tokens, seed);
  if (!shape.fp8) return tokens;
  // Eighths up to 1 are the same in float8, so the reference need not round.
  std::vector<float> values = tokens.ToFloats();
  for (float& value : values) value = std::round(8 * value) / 8;
  return Tensor::FromFloats(values, shape.dtype, tokens.shape());
}

// Its caches get the same keys and values, each in pages of its own, and different queries.
class DecodeProbe final : public Probe {
 public:
  DecodeProbe(Client client, const DecodeShape& shape, CallOptions options)
      : client_(std::move(client)),
        shape_(shape),
        options_(std::move(options)),
        steps_per_round_(std::max<int64_t>(kDriftTokens / shape.tokens, 1)) {}

  absl::Status SetUp(const BenchFlags& flags, uint64_t seed) {
    seed = reference::Scramble(seed);
    const int64_t most_tokens = shape_.length + steps_per_round_ * shape_.tokens;
    SW_ASSIGN_OR_RETURN(keys_, RandomTokens(shape_, most_tokens, ++seed));
    SW_ASSIGN_OR_RETURN(values_, RandomTokens(shape_, most_tokens, ++seed));
    for (Tensor* tensor : {&request_.q, &request_.k, &request_.v, &request_.out}) {
      const bool cached = tensor == &request_.k || tensor == &request_.v;
      SW_ASSIGN_OR_RETURN(*tensor,
                          NewTensor(client_, flags, shape_.dtype,
                                    {shape_.caches * shape_.tokens,
                                     cached ? shape_.kv_heads : shape_.heads, shape_.dim}));
    }
    reference::FillRandomly(request_.q, ++seed);
    request_.return_timing = flags.timing;
    for (int64_t step = 0; step < steps_per_round_; ++step)
      SW_RETURN_IF_ERROR(Expect(step, ++seed));
    return OpenCaches();
  }

  size_t bytes() const override {
    return 2 * (request_.q.bytes().size() + request_.k.bytes().size());
  }

  void Refresh() override {
    step_ = (step_ + 1) % steps_per_round_;
    for (const KvStep& step : steps_) {
      if (step_ == 0) failure_.Update(step.cache.Truncate(shape_.length, options_));
    }
    const size_t token_bytes = SizeOf(shape_.dtype) * shape_.kv_heads * shape_.dim;
    const size_t size = shape_.tokens * token_bytes;
    const size_t start = shape_.length * token_bytes + step_ * size;
    for (size_t at = 0; at < request_.k.bytes().size(); at += size) {
      std::ranges::copy(keys_.bytes().subspan(start, size), &request_.k.mutable_bytes()[at]);
      std::ranges::copy(values_.bytes().subspan(start, size), &request_.v.mutable_bytes()[at]);
    }
    // NaNs in the row that is checked, so that a stale result fails.
    const size_t row_bytes = shape_.dim * SizeOf(shape_.dtype);
    std::ranges::fill(
        request_.out.mutable_bytes().subspan(expected_[step_].first * row_bytes, row_bytes),
        std::byte{0xFF});
  }

  absl::Status Check() override {
    SW_RETURN_IF_ERROR(failure_);
    return reference::CheckRow(request_.out, expected_[step_].first, expected_[step_].second);
  }
  // The caches lack that step's tokens, so the round begins anew.
  void NoteRefusal() override { step_ = -1; }
  Outcome Run(const CallOptions& options) override {
    return OutcomeOf(client_.Attend(steps_, request_, options));
  }
  void Start(const CallOptions& options) override {
    future_ = client_.StartAttend(steps_, request_, options);
  }
  Outcome Wait() override { return OutcomeOf(future_->Get()); }
  bool WaitFor(std::chrono::nanoseconds patience) override { return future_->WaitFor(patience); }

 private:
  // Works out one row of that step's result.
  absl::Status Expect(int64_t step, uint64_t seed) {
    const int64_t cache_rows = shape_.tokens * shape_.heads;
    const auto row = static_cast<int64_t>(reference::Scramble(seed) % (shape_.caches * cache_rows));
    const Shape cached = {1, shape_.length + (step + 1) * shape_.tokens, shape_.kv_heads,
                          shape_.dim};
    AttentionRequest plain = {.causal = true};
    SW_ASSIGN_OR_RETURN(const Tensor queries,
                        TokensOf(request_.q, row / cache_rows * shape_.tokens, shape_.tokens));
    SW_ASSIGN_OR_RETURN(plain.q,
                        queries.View(shape_.dtype, {1, shape_.tokens, shape_.heads, shape_.dim}));
    SW_ASSIGN_OR_RETURN(plain.k, keys_.View(shape_.dtype, cached));
    SW_ASSIGN_OR_RETURN(plain.v, values_.View(shape_.dtype, cached));
    expected_.emplace_back(row, reference::AttentionRow(plain, row % cache_rows));
    return absl::OkStatus();
  }

  absl::Status OpenCaches() {
    KvCacheSpec spec = {.kv_heads = shape_.kv_heads,
                        .head_dim = shape_.dim,
                        .dtype = shape_.fp8 ? DType::kFloat8E4M3 : shape_.dtype};
    KvRequest context;
    SW_ASSIGN_OR_RETURN(context.k, TokensOf(keys_, 0, shape_.length));
    SW_ASSIGN_OR_RETURN(context.v, TokensOf(values_, 0, shape_.length));
    for (int64_t i = 0; i < shape_.caches; ++i) {
      SW_ASSIGN_OR_RETURN(KvCache cache, client_.CreateKvCache(spec, options_));
      SW_RETURN_IF_ERROR(cache.Attend(context, options_).status());
      spec.device = cache.spec().device;
      spec.server = cache.spec().server;
      steps_.push_back({std::move(cache), shape_.tokens, shape_.tokens});
    }
    return absl::OkStatus();
  }

  const Client client_;
  const DecodeShape shape_;
  const CallOptions options_;
  const int64_t steps_per_round_;
  Tensor keys_;
  Tensor values_;
  KvRequest request_;
  std::vector<KvStep> steps_;
  std::vector<std::pair<int64_t, std::vector<float>>> expected_;  // By step, a row and its values.
  int64_t step_ = -1;
  absl::Status failure_;
  std::optional<Future<AttentionResult>> future_;
};

}  // namespace

absl::Status BenchDecode(const ServerFlags& server, const BenchFlags& flags,
                         const DecodeShape& shape) {
  SW_RETURN_IF_ERROR(CheckHeads(shape.heads, shape.kv_heads));
  const auto make_probe = [&](const Client& client,
                              uint64_t seed) -> absl::StatusOr<std::unique_ptr<Probe>> {
    auto probe = std::make_unique<DecodeProbe>(client, shape, CallOptionsOf(server));
    SW_RETURN_IF_ERROR(probe->SetUp(flags, seed));
    return probe;
  };
  return Measure(
      server, flags,
      absl::StrFormat("decode: %s%s, %d x %d cached tokens and %d new, %d heads on %d, "
                      "dim %d",
                      NameOf(shape.dtype), shape.fp8 ? " on float8 pages" : "", shape.caches,
                      shape.length, shape.tokens, shape.heads, shape.kv_heads, shape.dim),
      make_probe);
}

}  // namespace sidewarp::cli
