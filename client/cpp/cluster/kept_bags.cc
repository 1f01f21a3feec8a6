#include "client/cpp/cluster/kept_bags.h"

#include <algorithm>
#include <utility>

#include "client/cpp/cluster/bags.h"
#include "client/cpp/cluster/failures.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::internal {

absl::StatusOr<uint64_t> KeptBags::Keep(const LookupRequest& lookup, int64_t model_version) {
  Kept kept = {.lookup = {.model = lookup.model, .model_version = model_version},
               .bytes = sizeof(Kept) + lookup.features.size() * sizeof(std::string),
               .expires_at = DeadlineAfter(std::chrono::minutes(1))};
  LookupRequest& ours = kept.lookup;
  CopyBags(lookup, ours);
  for (Tensor* tensor : {&ours.ids, &ours.lengths, &ours.offsets, &ours.weights}) {
    if (!tensor->has_value()) continue;
    SW_ASSIGN_OR_RETURN(Tensor copy, Tensor::Allocate(tensor->dtype(), tensor->shape()));
    std::ranges::copy(tensor->bytes(), copy.mutable_bytes().begin());
    kept.bytes += copy.bytes().size();
    *tensor = std::move(copy);
  }
  const MutexLock lock(mutex_);
  bytes_ += kept.bytes;
  // From the clock, so that a handle of another client is unlikely to mean anything here.
  last_handle_ = std::max<uint64_t>(last_handle_ + 1, Clock::now().time_since_epoch().count());
  kept_.emplace(last_handle_, std::move(kept));
  DropOld();
  return last_handle_;
}

absl::Status KeptBags::Restore(UpdateRequest& update) {
  if (!update.features.empty() || update.ids.has_value()) {
    return Invalid("both kept_ids and the lookup's fields are given; give one or the other");
  }
  const MutexLock lock(mutex_);
  DropOld();
  const auto found = kept_.find(update.kept_ids);
  if (found == kept_.end() || found->second.lookup.model != update.model ||
      found->second.token.value_or(*update.token) != update.token) {
    return absl::FailedPreconditionError(
        "kept ids lost: they have expired, have served an update, or are not this client's for "
        "this model; send the update again with its ids");
  }
  Kept& kept = found->second;
  kept.token = update.token;
  CopyBags(kept.lookup, update);
  update.kept_ids = 0;
  if (update.model_version == 0) update.model_version = kept.lookup.model_version;
  return absl::OkStatus();
}

void KeptBags::DropOld() {
  constexpr size_t kMostBytes = size_t{256} << 20;
  while (!kept_.empty()) {
    const Kept& oldest = kept_.begin()->second;
    if (!HasPassed(oldest.expires_at) && (bytes_ <= kMostBytes || kept_.size() == 1)) return;
    bytes_ -= oldest.bytes;
    kept_.erase(kept_.begin());
  }
}

}  // namespace sidewarp::internal
