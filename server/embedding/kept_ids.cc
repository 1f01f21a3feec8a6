#include "server/embedding/kept_ids.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"

namespace sidewarp::server::embedding {
namespace {

size_t BytesOf(const SortedIds& ids) {
  return ids.memory.size() + ids.offsets.size() * sizeof(int64_t);
}

}  // namespace

void KeptIds::DropExpired() {
  const Time now = now_();
  while (!oldest_first_.empty() && oldest_first_.front().expires <= now) oldest_first_.pop_front();
}

uint64_t KeptIds::Keep(std::shared_ptr<const SortedIds> ids) {
  const MutexLock lock(mutex_);
  DropExpired();
  if (oldest_first_.size() == limits_.entries) oldest_first_.pop_front();
  size_t bytes = BytesOf(*ids);
  for (auto entry = oldest_first_.end(); entry != oldest_first_.begin();) {
    if ((--entry)->ids->arena != ids->arena) continue;
    bytes += BytesOf(*entry->ids);
    if (bytes > ids->arena->limit() / 4) entry = oldest_first_.erase(entry);
  }
  const uint64_t handle = std::uniform_int_distribution<uint64_t>(1)(entropy_);
  oldest_first_.push_back({handle, now_() + limits_.lifetime, std::move(ids)});
  return handle;
}

absl::StatusOr<std::shared_ptr<const SortedIds>> KeptIds::Find(uint64_t handle,
                                                               const Model& model) {
  std::shared_ptr<const SortedIds> ids;
  {
    const MutexLock lock(mutex_);
    DropExpired();
    const auto entry = std::ranges::find(oldest_first_, handle, &Entry::handle);
    if (entry != oldest_first_.end()) ids = entry->ids;
  }
  if (ids != nullptr && ids->model.lock().get() == &model) return ids;
  return absl::FailedPreconditionError(
      absl::StrCat("kept ids lost: ",
                   ids == nullptr ? "they have served their update, expired or made room"
                                  : "they are of another model or version",
                   "; send the update with its ids"));
}

void KeptIds::Drop(uint64_t handle) {
  const MutexLock lock(mutex_);
  std::erase_if(oldest_first_, [&](const Entry& entry) { return entry.handle == handle; });
}

size_t KeptIds::bytes() {
  const MutexLock lock(mutex_);
  DropExpired();
  size_t bytes = 0;
  for (const Entry& entry : oldest_first_) bytes += BytesOf(*entry.ids);
  return bytes;
}

}  // namespace sidewarp::server::embedding
