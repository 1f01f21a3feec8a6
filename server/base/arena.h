// Shares out one range of memory that was allocated at start.
#ifndef SIDEWARP_SERVER_BASE_ARENA_H_
#define SIDEWARP_SERVER_BASE_ARENA_H_

#include <array>
#include <cstddef>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/container/btree_set.h"
#include "absl/status/statusor.h"
#include "server/base/sharded.h"
#include "sidewarp/mutex.h"

namespace sidewarp::server {

// Best fit, with free neighbours joined. It never touches the memory, which may be a device's.
// Thread-safe. It must outlive its blocks.
class Arena {
 public:
  static constexpr size_t kAlignment = 256;
  static constexpr size_t RoundUp(size_t bytes) {
    return (bytes + kAlignment - 1) / kAlignment * kAlignment;
  }

  // Holds stale bytes at first. Goes back to its arena when dropped.
  class Block {
   public:
    Block() = default;
    Block(Block&& other) noexcept { *this = std::move(other); }
    Block& operator=(Block&& other) noexcept {
      std::swap(arena_, other.arena_);
      std::swap(bytes_, other.bytes_);
      return *this;
    }
    ~Block() {
      if (arena_ != nullptr) arena_->Free(bytes_);
    }

    std::byte* data() const { return bytes_.data(); }
    size_t size() const { return bytes_.size(); }

   private:
    friend class Arena;
    Block(Arena* arena, std::span<std::byte> bytes) : arena_(arena), bytes_(bytes) {}

    Arena* arena_ = nullptr;
    std::span<std::byte> bytes_;
  };

  // `name` goes into errors, and should name the flag that sets the size.
  // REQUIRES: `memory` starts at a multiple of kAlignment.
  Arena(std::string name, std::span<std::byte> memory);

  // Refuses at once when there is no room.
  absl::StatusOr<Block> Take(size_t bytes);

  size_t used() const;
  size_t limit() const { return limit_; }

 private:
  // Small calls come by the million, and would queue for the one lock. So a thread keeps the small
  // blocks that it frees, until they are wanted back.
  struct Spares {
    static constexpr size_t kLargest = size_t{32} << 10;
    static constexpr size_t kMostBytes = size_t{256} << 10;

    std::vector<std::byte*>& OfSize(size_t size) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
      return by_size[size / kAlignment - 1];
    }

    Mutex mutex;
    std::array<std::vector<std::byte*>, kLargest / kAlignment> by_size ABSL_GUARDED_BY(mutex);
    size_t bytes ABSL_GUARDED_BY(mutex) = 0;
  };

  std::byte* TakeSpare(size_t size);
  bool KeepSpare(std::span<std::byte> bytes);
  void ReclaimSpares() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Free(std::span<std::byte> bytes);
  void Release(std::span<std::byte> bytes) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Release(Spares& spares) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_, spares.mutex);
  void AddGap(std::byte* start, size_t size) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void RemoveGap(std::byte* start, size_t size) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const std::string name_;
  const size_t limit_;
  mutable Sharded<Spares> spares_;
  mutable Mutex mutex_;                      // Taken before a shard's.
  size_t used_ ABSL_GUARDED_BY(mutex_) = 0;  // Spares too.
  absl::btree_map<std::byte*, size_t> gaps_by_start_ ABSL_GUARDED_BY(mutex_);
  absl::btree_set<std::pair<size_t, std::byte*>> gaps_by_size_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace sidewarp::server

#endif  // SIDEWARP_SERVER_BASE_ARENA_H_
