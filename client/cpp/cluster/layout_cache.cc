#include "client/cpp/cluster/layout_cache.h"

#include <utility>

#include "client/cpp/cluster/failures.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::internal {

std::shared_ptr<const ShardLayout> LayoutCache::Find(const std::string& model) const {
  const MutexLock lock(mutex_);
  const auto found = entries_.find(model);
  return found == entries_.end() ? nullptr : found->second.layout;
}

std::shared_ptr<const ShardLayout> LayoutCache::FindVersion(const std::string& model,
                                                            int64_t version) const {
  const MutexLock lock(mutex_);
  const auto found = entries_.find(model);
  if (found == entries_.end()) return nullptr;
  for (const auto& layout : {found->second.layout, found->second.previous}) {
    if (layout != nullptr && layout->version() == version) return layout;
  }
  return nullptr;
}

absl::StatusOr<std::shared_ptr<const ShardLayout>> LayoutCache::Refresh(
    const std::string& model, const Allowance& allowance) {
  // Members answer at different moments, so quick loads can make them seem to disagree.
  constexpr int kMostSurveys = 3;
  for (int surveys = 1;; ++surveys) {
    const Deadline asked_at = Clock::now();
    const Survey survey = TakeSurvey(members_, model, allowance);
    absl::StatusOr<std::vector<ShardLayout>> layouts = AgreedLayouts(members_, survey);
    if (absl::IsFailedPrecondition(layouts.status()) && surveys < kMostSurveys) continue;
    SW_RETURN_IF_ERROR(layouts.status());
    std::shared_ptr<const ShardLayout> layout;
    std::shared_ptr<const ShardLayout> previous;
    if (!layouts->empty()) {
      layout = std::make_shared<const ShardLayout>(std::move(layouts->front()));
      if (layouts->size() > 1)
        previous = std::make_shared<const ShardLayout>(std::move(layouts->back()));
    } else if (absl::Status known = JoinStatuses(members_, survey).status();
               !known.ok() && !IsModelMissing(known)) {
      return known;
    }
    Store(model, layout, std::move(previous), asked_at);
    return layout;
  }
}

void LayoutCache::RefreshIfDue(const std::string& model, const Allowance& allowance) {
  constexpr auto kPatience = std::chrono::milliseconds(1000);
  constexpr auto kPause = std::chrono::milliseconds(50);
  {
    const MutexLock lock(mutex_);
    Entry& entry = entries_[model];
    if (!HasPassed(entry.next_refresh)) return;
    entry.next_refresh = Clock::now() + 2 * kPatience;
  }
  if (!Refresh(model, allowance.AtMost(kPatience)).ok()) return;
  const MutexLock lock(mutex_);
  entries_[model].next_refresh = Clock::now() + kPause;
}

void LayoutCache::Forget(const std::string& model) { Store(model, nullptr, nullptr, Clock::now()); }

void LayoutCache::Store(const std::string& model, std::shared_ptr<const ShardLayout> layout,
                        std::shared_ptr<const ShardLayout> previous, Deadline asked_at) {
  const MutexLock lock(mutex_);
  if (layout == nullptr && !entries_.contains(model)) return;
  Entry& entry = entries_[model];
  if (asked_at < entry.asked_at) return;
  entry.layout = std::move(layout);
  entry.previous = std::move(previous);
  entry.asked_at = asked_at;
}

}  // namespace sidewarp::internal
