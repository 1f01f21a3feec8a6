// All open KV caches, with their ids and leases, and each device's pages.
#ifndef SIDEWARP_SERVER_KV_CACHE_STORE_H_
#define SIDEWARP_SERVER_KV_CACHE_STORE_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/btree_set.h"
#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "server/base/clock.h"
#include "server/engine/device_pool.h"
#include "server/kv/cache.h"
#include "sidewarp/mutex.h"

namespace sidewarp::server::kv {

using CacheId = std::array<uint64_t, 2>;

// One cache's part in a call. All three counts are from 0 to kMaxCachedTokens.
struct Step {
  CacheId id = {};
  int64_t length = 0;
  int64_t queries = 0;
  int64_t new_tokens = 0;
};

// What the caches of one call have in common.
struct Format {
  const PoolMember* member = nullptr;
  kernels::PageLayout layout;
  std::optional<int64_t> window;
};

struct CacheInfo {
  CacheId id = {};
  Spec spec;
  std::string_view device;
  std::vector<int64_t> lengths, first_tokens;
  size_t pages = 0;
};

struct Usage {
  size_t used_pages = 0;
  size_t free_pages = 0;
  size_t caches = 0;
};

// Empty caches and forks take no pages, so these bound the host memory that they do take.
struct StoreLimits {
  size_t caches = size_t{1} << 16;
  size_t layers = size_t{1} << 22;
  size_t page_holds = size_t{1} << 27;  // On each device. A page counts once for each cache.
};

// Every method first closes the caches whose leases have run out, so expiry needs no thread.
// Thread-safe. One lock covers everything, which makes a call on many caches all or nothing.
class CacheStore {
 public:
  class Claim;

  // Each device's pages are its kv_memory.
  explicit CacheStore(const DevicePool& pool, const StoreLimits& limits = {},
                      std::function<Time()> now = Clock::now);

  // On the named device, or on the roomiest that can run the spec if `device` is empty.
  absl::StatusOr<CacheInfo> Create(const Spec& spec, std::string_view device);
  absl::StatusOr<CacheInfo> Fork(const CacheId& id);
  absl::Status Truncate(const CacheId& id, int64_t length, std::optional<int32_t> layer);
  absl::StatusOr<CacheInfo> Describe(const CacheId& id);
  // Returns the places of those that are lost.
  std::vector<int32_t> Renew(std::span<const CacheId> ids);
  absl::Status Close(const CacheId& id);

  // `field` is what an error calls the id.
  absl::StatusOr<Format> FormatOf(const CacheId& id, std::string_view field);

  // These fill an empty `claim`, or fail and change nothing. All caches must have `format`, though
  // its window counts only if `same_window`.
  absl::Status ClaimSteps(int32_t layer, std::span<const Step> steps, const Format& format,
                          bool same_window, Claim& claim);
  absl::StatusOr<Format> ClaimToRead(const CacheId& id, int32_t layer, Claim& claim);

  Usage UsageOf(const PoolMember& member);

 private:
  struct Home {
    const PoolMember* member;
    PagePool pages;
    size_t caches = 0;
  };

  struct Entry {
    std::shared_ptr<Cache> cache;  // Claims hold it too. It is always dropped under the lock.
    Home* home = nullptr;
    Time expires;
    Time next_check;         // Its place in checks_, which a renewal leaves alone.
    uint64_t last_call = 0;  // Shows up a cache that one call names twice.

    Format format() const { return {home->member, cache->layout(), cache->spec().window}; }
  };

  // Returns the time.
  Time CloseExpired() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Null if it is lost. Otherwise its lease starts again. Valid until a cache is added or removed.
  Entry* Touch(const CacheId& id, Time now) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status CheckRoom(const Spec& spec) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  CacheInfo Add(std::shared_ptr<Cache> cache, Home& home, Time now)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Remove(CacheId id) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Home& HomeOf(const PoolMember& member) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  static CacheInfo InfoOf(const CacheId& id, const Entry& entry);

  const DevicePool& pool_;
  const StoreLimits limits_;
  const std::function<Time()> now_;

  Mutex mutex_;
  std::vector<Home> homes_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<CacheId, Entry> entries_ ABSL_GUARDED_BY(mutex_);
  absl::btree_set<std::pair<Time, CacheId>> checks_ ABSL_GUARDED_BY(mutex_);
  size_t layers_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t calls_ ABSL_GUARDED_BY(mutex_) = 0;
};

// A call's hold on one layer of some caches, and on the pages for their new tokens. It keeps them
// for the device, even if the caches are closed. Dropping it without Commit undoes the steps.
// The store must outlive it.
class CacheStore::Claim {
 public:
  Claim() = default;
  Claim(const Claim&) = delete;
  Claim& operator=(const Claim&) = delete;
  ~Claim() { End(&Cache::UndoStep); }

  // In the order of the steps.
  std::span<const kernels::CachedSequence> sequences() const { return sequences_; }
  // To be made before the new tokens are written.
  std::span<const PageCopy> copies() const { return copies_; }

  // REQUIRES: the device has made the copies and written the new tokens.
  void Commit() { End(&Cache::CommitStep); }

 private:
  friend class CacheStore;

  struct Held {
    std::shared_ptr<Cache> cache;
    int64_t new_tokens = 0;
    size_t copies = 0;
  };

  void Begin(CacheStore& store, int32_t layer);
  void End(void (Cache::*end_step)(int32_t, int64_t, std::span<const PageCopy>));

  CacheStore* store_ = nullptr;  // Null unless its steps are under way.
  int32_t layer_ = 0;
  absl::InlinedVector<Held, 1> held_;
  absl::InlinedVector<kernels::CachedSequence, 1> sequences_;
  std::vector<PageCopy> copies_;
};

}  // namespace sidewarp::server::kv

#endif  // SIDEWARP_SERVER_KV_CACHE_STORE_H_
