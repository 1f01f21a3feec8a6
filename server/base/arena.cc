#include "server/base/arena.h"

#include <iterator>

#include "server/base/budget.h"

namespace sidewarp::server {

Arena::Arena(std::string name, std::span<std::byte> memory)
    : name_(std::move(name)), limit_(memory.size() / kAlignment * kAlignment) {
  AddGap(memory.data(), limit_);
}

absl::StatusOr<Arena::Block> Arena::Take(size_t bytes) {
  if (bytes == 0) return Block();
  const MutexLock lock(mutex_);
  // Gaps are multiples of the alignment, so one that fits `bytes` fits it rounded up.
  const auto gap = gaps_by_size_.lower_bound({bytes, nullptr});
  if (gap == gaps_by_size_.end()) return OutOfMemory(name_, bytes, used_, limit_);
  const auto [gap_size, start] = *gap;
  const size_t size = RoundUp(bytes);
  RemoveGap(start, gap_size);
  AddGap(start + size, gap_size - size);
  used_ += size;
  return Block(this, {start, size});
}

size_t Arena::used() const {
  const MutexLock lock(mutex_);
  return used_;
}

void Arena::Free(std::span<std::byte> bytes) {
  std::byte* start = bytes.data();
  std::byte* end = start + bytes.size();
  const MutexLock lock(mutex_);
  used_ -= bytes.size();
  if (const auto after = gaps_by_start_.find(end); after != gaps_by_start_.end()) {
    const size_t size = after->second;
    RemoveGap(end, size);
    end += size;
  }
  if (const auto after = gaps_by_start_.lower_bound(start); after != gaps_by_start_.begin()) {
    const auto [before, size] = *std::prev(after);
    if (before + size == start) {
      RemoveGap(before, size);
      start = before;
    }
  }
  AddGap(start, end - start);
}

void Arena::AddGap(std::byte* start, size_t size) {
  if (size == 0) return;
  gaps_by_start_.emplace(start, size);
  gaps_by_size_.emplace(size, start);
}

void Arena::RemoveGap(std::byte* start, size_t size) {
  gaps_by_start_.erase(start);
  gaps_by_size_.erase({size, start});
}

}  // namespace sidewarp::server
