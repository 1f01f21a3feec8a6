#include "server/base/arena.h"

#include <algorithm>
#include <iterator>

#include "server/base/budget.h"

namespace sidewarp::server {

Arena::Arena(std::string name, std::span<std::byte> memory)
    : name_(std::move(name)), limit_(memory.size() / kAlignment * kAlignment) {
  AddGap(memory.data(), limit_);
}

absl::StatusOr<Arena::Block> Arena::Take(size_t bytes) {
  if (bytes == 0) return Block();
  if (bytes <= Spares::kLargest) {
    if (std::byte* spare = TakeSpare(RoundUp(bytes))) return Block(this, {spare, RoundUp(bytes)});
  }
  const MutexLock lock(mutex_);
  // Gaps are multiples of the alignment, so one that fits `bytes` fits it rounded up.
  auto gap = gaps_by_size_.lower_bound({bytes, nullptr});
  if (gap == gaps_by_size_.end()) {
    ReclaimSpares();
    gap = gaps_by_size_.lower_bound({bytes, nullptr});
  }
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
  size_t used = used_;
  for (Spares& spares : spares_) {
    const MutexLock shard_lock(spares.mutex);
    // A block that moves to another shard meanwhile is counted twice.
    used -= std::min(used, spares.bytes);
  }
  return used;
}

std::byte* Arena::TakeSpare(size_t size) {
  Spares& spares = spares_.mine();
  const MutexLock lock(spares.mutex);
  std::vector<std::byte*>& blocks = spares.OfSize(size);
  if (blocks.empty()) return nullptr;
  std::byte* const block = blocks.back();
  blocks.pop_back();
  spares.bytes -= size;
  return block;
}

bool Arena::KeepSpare(std::span<std::byte> bytes) {
  Spares& spares = spares_.mine();
  const MutexLock lock(spares.mutex);
  if (spares.bytes + bytes.size() > Spares::kMostBytes) return false;
  spares.OfSize(bytes.size()).push_back(bytes.data());
  spares.bytes += bytes.size();
  return true;
}

void Arena::ReclaimSpares() {
  for (Spares& spares : spares_) {
    const MutexLock lock(spares.mutex);
    Release(spares);
  }
}

void Arena::Release(Spares& spares) {
  for (size_t size = kAlignment; spares.bytes > 0; size += kAlignment) {
    for (std::byte* block : spares.OfSize(size)) Release({block, size});
    spares.bytes -= size * spares.OfSize(size).size();
    spares.OfSize(size).clear();
  }
}

void Arena::Free(std::span<std::byte> bytes) {
  const bool small = bytes.size() <= Spares::kLargest;
  if (small && KeepSpare(bytes)) return;
  const MutexLock lock(mutex_);
  Release(bytes);
  if (!small) return;
  // Or sizes that are no longer asked for would fill the thread's spares for good.
  Spares& spares = spares_.mine();
  const MutexLock shard_lock(spares.mutex);
  Release(spares);
}

void Arena::Release(std::span<std::byte> bytes) {
  std::byte* start = bytes.data();
  std::byte* end = start + bytes.size();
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
