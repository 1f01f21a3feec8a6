#include "client/cpp/kv/ledger.h"

#include <utility>

#include "absl/strings/str_format.h"
#include "client/cpp/kv/control.h"

namespace sidewarp::internal {
namespace {

KvCacheSpec DecodeSpec(const v1::KvCacheInfo& info, const std::string& server) {
  const v1::KvCacheSpec& from = info.spec();
  KvCacheSpec spec = {.layers = from.layers(),
                      .kv_heads = from.kv_heads(),
                      .head_dim = from.head_dim(),
                      .value_dim = from.value_dim(),
                      .dtype = static_cast<DType>(from.dtype()),
                      .lease = std::chrono::milliseconds(from.lease_millis()),
                      .device = info.device(),
                      .server = server};
  if (from.has_k_scale()) spec.k_scale = from.k_scale();
  if (from.has_v_scale()) spec.v_scale = from.v_scale();
  if (from.has_window()) spec.window = from.window();
  return spec;
}

}  // namespace

Ledger::Ledger(std::shared_ptr<Leases> leases, const v1::KvCacheInfo& info)
    : leases_(std::move(leases)),
      id_(info.id()),
      spec_(DecodeSpec(info, leases_->server())),
      lengths_(info.lengths().begin(), info.lengths().end()),
      claimed_(lengths_.size()) {
  leases_->Keep(id_, std::chrono::milliseconds(info.spec().lease_millis()));
}

std::vector<int64_t> Ledger::lengths() const {
  const MutexLock lock(mutex_);
  return lengths_;
}

absl::StatusOr<int64_t> Ledger::Open(int layer, bool claim) {
  const MutexLock lock(mutex_);
  if (layer < 0 || layer >= std::ssize(lengths_)) {
    return absl::InvalidArgumentError(
        absl::StrFormat("layer is %d; it must be from 0 to %d", layer, std::ssize(lengths_) - 1));
  }
  if (claimed_[layer]) {
    return absl::AbortedError(absl::StrFormat(
        "layer is %d, which another call is changing; wait for that call to end", layer));
  }
  claimed_[layer] = claim;
  return lengths_[layer];
}

void Ledger::Release(int layer, int64_t length) {
  const MutexLock lock(mutex_);
  lengths_[layer] = length;
  claimed_[layer] = false;
}

absl::Status Ledger::SendTruncate(int64_t length, std::optional<int> layer,
                                  const CallOptions& options) const {
  v1::CallRequest request;
  v1::TruncateKvCacheRequest& truncate = *request.mutable_truncate_kv_cache();
  truncate.set_id(id_);
  truncate.set_length(length);
  if (layer) truncate.set_layer(*layer);
  return RunControl(leases_->route(), request, options).status();
}

}  // namespace sidewarp::internal
