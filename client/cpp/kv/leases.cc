#include "client/cpp/kv/leases.h"

#include <algorithm>

#include "client/cpp/kv/control.h"

namespace sidewarp::internal {
namespace {

// Two renewals in a row may then fail.
constexpr int kRenewalsPerLease = 4;
constexpr size_t kIdsPerRenewal = 16384;
// How long to wait for the server. Leases see to the caches that it was not told to close.
constexpr std::chrono::nanoseconds kPatience = std::chrono::seconds(2);

}  // namespace

Leases::~Leases() {
  {
    const MutexLock lock(mutex_);
    stopping_ = true;
    changed_.notify_all();
  }
  if (thread_.joinable()) thread_.join();
}

void Leases::Keep(const std::string& id, std::chrono::milliseconds lease) {
  const auto period = std::chrono::nanoseconds(lease) / kRenewalsPerLease;
  const MutexLock lock(mutex_);
  periods_[id] = period;
  renews_at_ = std::min(renews_at_, Clock::now() + period);
  if (!thread_.joinable()) thread_ = std::thread([this] { Run(); });
  changed_.notify_all();
}

absl::Status Leases::Release(const std::string& id, const CallOptions& options) {
  {
    const MutexLock lock(mutex_);
    if (periods_.erase(id) == 0) return absl::OkStatus();
  }
  return Close(id, options);
}

void Leases::ReleaseSoon(const std::string& id) {
  const MutexLock lock(mutex_);
  if (periods_.erase(id) == 0) return;
  dropped_.push_back(id);
  changed_.notify_all();
}

void Leases::Run() {
  Deadline gives_up_at = kNever;
  while (true) {
    std::vector<std::string> due;
    std::string dropped;
    std::chrono::nanoseconds period = std::chrono::nanoseconds::max();
    {
      MutexLock lock(mutex_);
      while (!stopping_ && dropped_.empty() && !HasPassed(renews_at_)) {
        const Deadline until = renews_at_;
        lock.WaitUntil(changed_, until);
      }
      if (stopping_) {
        gives_up_at = std::min(gives_up_at, DeadlineAfter(kPatience));
        if (dropped_.empty() || HasPassed(gives_up_at)) return;
      }
      if (HasPassed(renews_at_)) {
        for (const auto& [id, own_period] : periods_) {
          due.push_back(id);
          period = std::min(period, own_period);
        }
        renews_at_ = DeadlineAfter(period);
      }
      if (!dropped_.empty()) {
        dropped = std::move(dropped_.back());
        dropped_.pop_back();
      }
    }
    Renew(due);
    if (!dropped.empty()) Close(dropped, {.timeout = kPatience}).IgnoreError();
  }
}

void Leases::Renew(const std::vector<std::string>& ids) {
  for (size_t start = 0; start < ids.size(); start += kIdsPerRenewal) {
    const auto some = std::span(ids).subspan(start, std::min(kIdsPerRenewal, ids.size() - start));
    v1::CallRequest request;
    request.mutable_renew_kv_caches()->mutable_ids()->Add(some.begin(), some.end());
    const absl::StatusOr<v1::CallResponse> response =
        RunControl(route_, request, {.timeout = kPatience});
    if (!response.ok()) continue;  // The next renewal may get through.
    const MutexLock lock(mutex_);
    for (const size_t lost : response->renew_kv_caches().lost()) {
      if (lost < some.size()) periods_.erase(some[lost]);
    }
  }
}

absl::Status Leases::Close(const std::string& id, const CallOptions& options) const {
  v1::CallRequest request;
  request.mutable_close_kv_cache()->set_id(id);
  const absl::Status status = RunControl(route_, request, options).status();
  return absl::IsNotFound(status) ? absl::OkStatus() : status;
}

}  // namespace sidewarp::internal
