// KvCache, and the methods of Client that have to do with it.
#include "sidewarp/kv_cache.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "client/cpp/cluster/cluster.h"
#include "client/cpp/codec.h"
#include "client/cpp/kv/control.h"
#include "client/cpp/kv/ledger.h"
#include "client/cpp/kv/step_call.h"
#include "sidewarp/client.h"
#include "sidewarp/status_macros.h"

namespace sidewarp {
namespace {

using internal::Ledger;
using internal::RunControl;
using internal::StepCall;

// The most that a KvCacheInfo takes in a reply.
size_t InfoBytes(int layers) { return 512 + 10 * std::clamp(layers, 0, 1024); }

KvStep WholeStep(const KvCache& cache, const KvRequest& request) {
  const auto tokens = [](const Tensor& t) { return t.shape().empty() ? 0 : t.shape()[0]; };
  return {cache, tokens(request.q), tokens(request.k)};
}

// That of the caches' server. A call without steps fails before it needs one.
std::shared_ptr<internal::Route> RouteOf(std::span<const KvStep> steps) {
  return steps.empty() ? nullptr : Ledger::Of(steps[0].cache)->leases()->route();
}

class ExportCall final : public internal::CallFor<KvExportResult> {
 public:
  ExportCall(const Ledger& cache, const KvExportRequest& request, int64_t start, int64_t end)
      : cache_(cache), layer_(request.layer), start_(start), end_(end) {
    const KvCacheSpec& spec = cache.spec();
    const auto size = [&](int64_t dim) {
      return ByteSize(spec.dtype, Shape{end - start, spec.kv_heads, dim}).value_or(0);
    };
    AddOutput("k", request.k, size(spec.head_dim));
    AddOutput("v", request.v, size(spec.value_dim.value_or(0)));
    k_ = &outputs()[0];
    v_ = &outputs()[1];
  }

 private:
  void EncodeKind(v1::CallRequest& message) const override {
    v1::ExportKvCacheRequest& to = *message.mutable_export_kv_cache();
    to.Clear();
    to.set_id(cache_.id());
    to.set_layer(layer_);
    to.set_start(start_);
    to.set_end(end_);
    if (k_->placement) EncodePlacement(*k_->placement, *to.mutable_k_placement());
    if (v_->placement) EncodePlacement(*v_->placement, *to.mutable_v_placement());
  }

  absl::Status DecodeKind(const v1::CallResponse& message) override {
    result().start = start_;
    SW_RETURN_IF_ERROR(DecodeOutput(message.export_kv_cache().k(), *k_, result().k));
    return DecodeOutput(message.export_kv_cache().v(), *v_, result().v);
  }

  const Ledger& cache_;
  const int layer_;
  const int64_t start_;
  const int64_t end_;
  internal::Operand* k_;
  internal::Operand* v_;
};

}  // namespace

absl::StatusOr<KvCache> Client::CreateKvCache(const KvCacheSpec& spec,
                                              const CallOptions& options) const {
  if (cluster_) return cluster_->CreateKvCache(spec, options);
  v1::CallRequest request;
  request.mutable_create_kv_cache()->set_device(spec.device);
  v1::KvCacheSpec& to = *request.mutable_create_kv_cache()->mutable_spec();
  to.set_layers(spec.layers);
  to.set_kv_heads(spec.kv_heads);
  to.set_head_dim(spec.head_dim);
  to.set_dtype(static_cast<v1::DataType>(spec.dtype));
  if (spec.value_dim) to.set_value_dim(*spec.value_dim);
  if (spec.k_scale) to.set_k_scale(*spec.k_scale);
  if (spec.v_scale) to.set_v_scale(*spec.v_scale);
  if (spec.window) to.set_window(*spec.window);
  if (spec.lease) to.set_lease_millis(spec.lease->count());
  SW_ASSIGN_OR_RETURN(const v1::CallResponse response,
                      RunControl(leases_->route(), request, options, InfoBytes(spec.layers)));
  return KvCache(std::make_shared<Ledger>(leases_, response.create_kv_cache().cache()));
}

absl::StatusOr<AttentionResult> Client::Attend(std::span<const KvStep> steps,
                                               const KvRequest& request,
                                               const CallOptions& options) const {
  return RunCall(StepCall(steps, request), RouteOf(steps), options);
}

Future<AttentionResult> Client::StartAttend(std::span<const KvStep> steps, const KvRequest& request,
                                            const CallOptions& options) const {
  return StartCall(std::make_unique<StepCall>(steps, request), RouteOf(steps), options);
}

void Client::StartAttend(std::span<const KvStep> steps, const KvRequest& request,
                         const CallOptions& options, Callback<AttentionResult> done) const {
  StartCall(std::make_unique<StepCall>(steps, request), RouteOf(steps), options, std::move(done));
}

const KvCacheSpec& KvCache::spec() const { return ledger_->spec(); }

std::vector<int64_t> KvCache::lengths() const { return ledger_->lengths(); }

absl::StatusOr<AttentionResult> KvCache::Attend(const KvRequest& request,
                                                const CallOptions& options) const {
  const KvStep step[] = {WholeStep(*this, request)};
  return RunCall(StepCall(step, request), ledger_->leases()->route(), options);
}

Future<AttentionResult> KvCache::StartAttend(const KvRequest& request,
                                             const CallOptions& options) const {
  const KvStep step[] = {WholeStep(*this, request)};
  return StartCall(std::make_unique<StepCall>(step, request), ledger_->leases()->route(), options);
}

void KvCache::StartAttend(const KvRequest& request, const CallOptions& options,
                          Callback<AttentionResult> done) const {
  const KvStep step[] = {WholeStep(*this, request)};
  StartCall(std::make_unique<StepCall>(step, request), ledger_->leases()->route(), options,
            std::move(done));
}

absl::StatusOr<KvExportResult> KvCache::Export(const KvExportRequest& request,
                                               const CallOptions& options) const {
  SW_ASSIGN_OR_RETURN(const int64_t length, ledger_->Open(request.layer, /*claim=*/false));
  const int64_t start =
      request.start.value_or(std::max<int64_t>(length - spec().window.value_or(length), 0));
  const int64_t end = request.end.value_or(length);
  if (start < 0 || start > end || end > length) {
    return absl::OutOfRangeError(absl::StrFormat(
        "start is %d and end is %d; they must rise from 0 to the layer's length, %d", start, end,
        length));
  }
  absl::StatusOr<KvExportResult> result;
  internal::Patiently(options, [&](const CallOptions& rest) {
    result = RunCall(ExportCall(*ledger_, request, start, end), ledger_->leases()->route(), rest);
    return result.status();
  }).IgnoreError();
  return result;
}

absl::StatusOr<KvCache> KvCache::Fork(const CallOptions& options) const {
  const std::vector<int64_t> ours = lengths();
  v1::CallRequest request;
  request.mutable_fork_kv_cache()->set_id(ledger_->id());
  SW_ASSIGN_OR_RETURN(v1::CallResponse response, RunControl(ledger_->leases()->route(), request,
                                                            options, InfoBytes(spec().layers)));
  v1::KvCacheInfo& child = *response.mutable_fork_kv_cache()->mutable_cache();
  if (child.lengths_size() != std::ssize(ours)) return internal::MalformedAnswer();
  for (int layer = 0; layer < child.lengths_size(); ++layer) {
    child.set_lengths(layer, std::min(child.lengths(layer), ours[layer]));
  }
  return KvCache(std::make_shared<Ledger>(ledger_->leases(), child));
}

absl::Status KvCache::Truncate(int64_t length, const CallOptions& options) const {
  std::vector<int64_t> claimed;  // The lengths of those layers.
  bool counts = false;
  absl::Status status = [&]() -> absl::Status {
    for (int layer = 0; layer < spec().layers; ++layer) {
      SW_ASSIGN_OR_RETURN(const int64_t own, ledger_->Open(layer, /*claim=*/true));
      claimed.push_back(own);
    }
    if (const int64_t most = std::ranges::max(claimed); length < 0 || length > most) {
      return absl::OutOfRangeError(absl::StrFormat(
          "length is %d; it must be from 0 to the cache's length, %d", length, most));
    }
    absl::Status sent = ledger_->SendTruncate(length, std::nullopt, options);
    counts = sent.ok() || absl::IsCancelled(sent) || absl::IsDeadlineExceeded(sent) ||
             absl::IsUnavailable(sent);
    return sent;
  }();
  for (int layer = 0; layer < std::ssize(claimed); ++layer) {
    ledger_->Release(layer, counts ? std::min(claimed[layer], length) : claimed[layer]);
  }
  return status;
}

absl::Status KvCache::Close(const CallOptions& options) const {
  return ledger_->leases()->Release(ledger_->id(), options);
}

}  // namespace sidewarp
