#include "client/cpp/lane/space.h"

#include <algorithm>
#include <thread>
#include <utility>

#include "client/cpp/call.h"

namespace sidewarp::internal {
namespace {

// Pinning memory is slow, so an empty region is kept for one to two of these.
constexpr auto kTrimInterval = std::chrono::seconds(2);
// The server frees a region a moment after its socket has closed.
constexpr auto kSettleTime = std::chrono::milliseconds(500);
constexpr auto kSettlePoll = std::chrono::milliseconds(10);
constexpr size_t kLargestSpare = size_t{256} << 20;

}  // namespace

Space::Space(std::string socket_path, std::string token, std::shared_ptr<Region> first,
             std::chrono::nanoseconds patience, absl::AnyInvocable<void()> on_growth)
    : socket_path_(std::move(socket_path)),
      token_(std::move(token)),
      first_(std::move(first)),
      patience_(patience),
      on_growth_(std::move(on_growth)) {}

absl::StatusOr<Block> Space::Allocate(size_t size, Deadline deadline) {
  if (std::optional<Block> block = Block::TakeFrom(first_, size)) return *std::move(block);
  size_t total = first_->size() - first_->space_offset();
  {
    // One thread asks at a time, since what it gets may do for the others too.
    MutexLock lock(mutex_);
    while (true) {
      if (std::optional<Block> block = TakeFromAdded(size)) return *std::move(block);
      if (!growing_) break;
      if (!lock.WaitUntil(grown_, deadline)) return TimedOutError();
    }
    growing_ = true;
    for (const Added& added : added_) total += added.region->size();
  }
  // Doubling keeps the regions few.
  const size_t needed = RoundUp(std::max<size_t>(size, 1), kTensorAlignment);
  const absl::StatusOr<std::shared_ptr<Region>> region =
      AskForRegion(needed, std::max(needed, std::min(total, kLargestSpare)),
                   std::min(deadline, DeadlineAfter(patience_)));
  {
    const MutexLock lock(mutex_);
    growing_ = false;
    grown_.notify_all();
    if (!region.ok()) return region.status();
    added_.push_back({*region});
  }
  on_growth_();
  // Another thread may have been quicker to use the new region.
  return Allocate(size, deadline);
}

std::optional<Block> Space::TakeFromAdded(size_t size) {
  for (Added& added : added_) {
    if (std::optional<Block> block = Block::TakeFrom(added.region, size)) {
      added.used_lately = true;
      return block;
    }
  }
  return std::nullopt;
}

absl::StatusOr<std::shared_ptr<Region>> Space::AskForRegion(size_t needed, size_t wanted,
                                                            Deadline deadline) {
  for (size_t size = wanted;; size = needed) {
    absl::StatusOr<std::shared_ptr<Region>> region =
        Region::Open(socket_path_, token_, size, lane(), deadline);
    if (!absl::IsResourceExhausted(region.status())) return region;
    const Deadline settled_at = GiveBackEmpty(/*spare_those_used_lately=*/false);
    if (size > needed) continue;
    if (HasPassed(std::min(settled_at, deadline))) return region;
    std::this_thread::sleep_for(kSettlePoll);
  }
}

Deadline Space::GiveBackEmpty(bool spare_those_used_lately) {
  std::vector<Added> given_back;  // Unmapped outside the lock.
  const MutexLock lock(mutex_);
  for (Added& added : std::exchange(added_, {})) {
    // Every Block holds a reference, and new ones are made under the lock.
    const bool in_use = added.region.use_count() > 1;
    const bool keep = in_use || (spare_those_used_lately && added.used_lately);
    added.used_lately = in_use;
    (keep ? added_ : given_back).push_back(std::move(added));
  }
  if (!given_back.empty()) settled_at_ = Clock::now() + kSettleTime;
  return settled_at_;
}

Deadline Space::Trim() {
  {
    const MutexLock lock(mutex_);
    if (added_.empty()) return kNever;
    if (!HasPassed(next_trim_)) return next_trim_;
    next_trim_ = Clock::now() + kTrimInterval;
  }
  GiveBackEmpty(/*spare_those_used_lately=*/true);
  return Trim();
}

}  // namespace sidewarp::internal
