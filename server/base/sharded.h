// Several of a thing, so that threads rarely meet at one.
#ifndef SIDEWARP_SERVER_BASE_SHARDED_H_
#define SIDEWARP_SERVER_BASE_SHARDED_H_

#include <array>
#include <atomic>
#include <cstddef>

namespace sidewarp::server {

// Threads may still share a shard, so it needs a lock of its own.
template <class T>
class Sharded {
 public:
  struct alignas(128) Shard : T {};

  // The calling thread's.
  T& mine() {
    static std::atomic<size_t> threads = 0;
    thread_local const size_t index = threads++ % kShards;
    return shards_[index];
  }

  auto begin() { return shards_.begin(); }
  auto end() { return shards_.end(); }

 private:
  static constexpr size_t kShards = 16;

  std::array<Shard, kShards> shards_;
};

}  // namespace sidewarp::server

#endif  // SIDEWARP_SERVER_BASE_SHARDED_H_
