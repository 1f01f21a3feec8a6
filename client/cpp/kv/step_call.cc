#include "client/cpp/kv/step_call.h"

#include <algorithm>
#include <stop_token>
#include <thread>
#include <utility>

#include "absl/strings/str_format.h"
#include "client/cpp/codec.h"
#include "client/cpp/kv/control.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::internal {
namespace {

// One is enough, unless a lost append arrives only after it.
constexpr int kMostRollbacks = 4;
constexpr size_t kStepMessageBytes = 40;

AttentionRequest AttentionOf(const KvRequest& request) {
  return {.q = request.q,
          .k = request.k,
          .v = request.v,
          .causal = request.causal,
          .q_offset = request.q_offset,
          .window = request.window,
          .scale = request.scale,
          .softcap = request.softcap,
          .mask = request.mask,
          .alibi_slopes = request.alibi_slopes,
          .sinks = request.sinks,
          .round_mode = request.round_mode,
          .return_lse = request.return_lse,
          .return_timing = request.return_timing,
          .out = request.out,
          .lse = request.lse};
}

int64_t ValueDimOf(std::span<const KvStep> steps, const KvRequest& request) {
  if (!request.v.shape().empty()) return request.v.shape().back();
  return steps.empty() ? 0 : steps[0].cache.spec().value_dim.value_or(0);
}

}  // namespace

// Has the call in hand while it recovers.
class StepCall::Recovery final : public Carrier {
 public:
  void Cancel(uint64_t /*ticket*/) override { stop_.request_stop(); }
  std::stop_token stop() const { return stop_.get_token(); }

 private:
  std::stop_source stop_;
};

StepCall::StepCall(std::span<const KvStep> steps, const KvRequest& request)
    : KeptRequest<AttentionRequest>{AttentionOf(request)},
      AttentionCall(kept, ValueDimOf(steps, request)),
      layer_(request.layer) {
  parts_.reserve(steps.size());
  for (const KvStep& step : steps) {
    parts_.push_back({Ledger::Of(step.cache), step.queries, step.new_tokens});
  }
}

size_t StepCall::request_padding() const { return parts_.size() * kStepMessageBytes; }

absl::Status StepCall::Begin() {
  if (!kept.q.has_value() && (kept.out.has_value() || kept.lse.has_value() || kept.return_lse)) {
    return absl::InvalidArgumentError("q is missing; out, lse and return_lse need queries");
  }
  if (parts_.empty()) return absl::InvalidArgumentError("steps is empty; it must name a cache");
  const Ledger& first = *parts_[0].cache;
  for (Part& part : parts_) {
    if (part.cache->leases() != first.leases() &&
        part.cache->spec().server != first.spec().server) {
      return absl::InvalidArgumentError(
          absl::StrFormat("steps has caches on %s and on %s; they must be on one server, which "
                          "KvCacheSpec::server chooses",
                          first.spec().server, part.cache->spec().server));
    }
    const absl::StatusOr<int64_t> length = part.cache->Open(layer_, part.new_tokens > 0);
    if (!length.ok() && std::ranges::count(parts_, part.cache, &Part::cache) > 1) {
      return absl::InvalidArgumentError("steps has a cache twice; each must be of another cache");
    }
    SW_ASSIGN_OR_RETURN(part.length, length);
    part.claimed = part.new_tokens > 0;
  }
  begun_ = true;
  return absl::OkStatus();
}

void StepCall::EncodeKind(v1::CallRequest& message) const {
  v1::AttendKvCacheRequest& to = *message.mutable_attend_kv_cache();
  to.Clear();
  to.set_layer(layer_);
  for (const Part& part : parts_) {
    v1::KvStep& step = *to.add_steps();
    step.set_id(part.cache->id());
    step.set_length(part.length);
    step.set_queries(part.queries);
    step.set_new_tokens(part.new_tokens);
  }
  EncodeAttention(*to.mutable_attention());
}

absl::Status StepCall::DecodeKind(const v1::CallResponse& message) {
  if (!message.has_attend_kv_cache()) return MalformedAnswer();
  return DecodeAttention(message.attend_kv_cache().attention());
}

bool StepCall::Conclude(const absl::Status& status) {
  const bool roll_back = absl::IsFailedPrecondition(status) && rollbacks_++ < kMostRollbacks;
  if (begun_ && (roll_back || absl::IsAborted(status))) {
    // This is rare, and the threads that finish calls must not block.
    const auto recovery = std::make_shared<Recovery>();
    Attach(recovery, 0);
    std::thread([this, recovery, roll_back] { Recover(roll_back, recovery->stop()); }).detach();
    return false;
  }
  for (const Part& part : parts_) {
    if (part.claimed)
      part.cache->Release(layer_, part.length + (status.ok() ? part.new_tokens : 0));
  }
  parts_.clear();  // A Future that is kept does not keep the caches.
  return true;
}

void StepCall::Recover(bool roll_back, const std::stop_token& stop) {
  PauseBeforeRetry(pauses_++);
  absl::Status status = Interruption();
  for (const Part& part : parts_) {
    if (roll_back && status.ok()) status = RollBack(part, Until(deadline(), {.stop = stop}));
  }
  if (!status.ok()) return Finish(std::move(status));
  Send();
}

absl::Status StepCall::RollBack(const Part& part, const CallOptions& options) const {
  if (part.claimed) return part.cache->SendTruncate(part.length, layer_, options);
  // A step that only reads has claimed nothing, and may have been overtaken by a good append.
  const absl::StatusOr<int64_t> length = part.cache->Open(layer_, /*claim=*/true);
  if (!length.ok()) return absl::OkStatus();
  absl::Status status;
  if (*length == part.length) status = part.cache->SendTruncate(part.length, layer_, options);
  part.cache->Release(layer_, *length);
  return status;
}

}  // namespace sidewarp::internal
