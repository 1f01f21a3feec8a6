// Ids that a lookup has sorted, and that wait for the gradients of its result.
#ifndef SIDEWARP_SERVER_EMBEDDING_KEPT_IDS_H_
#define SIDEWARP_SERVER_EMBEDDING_KEPT_IDS_H_

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <random>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/update.h"
#include "server/base/arena.h"
#include "server/base/clock.h"
#include "server/embedding/feature_list.h"
#include "sidewarp/mutex.h"

namespace sidewarp::server::embedding {

// What the step of an update needs from the sort. It does not keep its model alive.
struct SortedIds {
  std::weak_ptr<const Model> model;
  std::shared_ptr<const FeatureList> features;
  std::vector<int64_t> offsets;
  kernels::LookupProblem lookup;  // Only its sizes, options and spans still hold.
  bool skip_bad_ids = false;
  const Arena* arena = nullptr;
  Arena::Block memory;
};

struct KeptIdsLimits {
  size_t entries = 1024;
  Duration lifetime = std::chrono::minutes(1);
};

// Thread-safe. It needs no thread: every use first drops what has expired.
class KeptIds {
 public:
  explicit KeptIds(std::function<Time()> now = Clock::now, const KeptIdsLimits& limits = {})
      : now_(std::move(now)), limits_(limits) {}

  // Returns the handle. The oldest go if there are too many, or if those of one arena would take
  // over a quarter of it.
  uint64_t Keep(std::shared_ptr<const SortedIds> ids);
  // FAILED_PRECONDITION unless they are still kept, and for `model`.
  absl::StatusOr<std::shared_ptr<const SortedIds>> Find(uint64_t handle, const Model& model);
  void Drop(uint64_t handle);

  size_t bytes();

 private:
  struct Entry {
    uint64_t handle;
    Time expires;
    std::shared_ptr<const SortedIds> ids;
  };

  void DropExpired() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const std::function<Time()> now_;
  const KeptIdsLimits limits_;
  Mutex mutex_;
  std::deque<Entry> oldest_first_ ABSL_GUARDED_BY(mutex_);
  // Random, so that a handle from before a restart names nothing.
  std::random_device entropy_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace sidewarp::server::embedding

#endif  // SIDEWARP_SERVER_EMBEDDING_KEPT_IDS_H_
