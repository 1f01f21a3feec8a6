// The layouts that calls use, so that they need not ask every member first.
#ifndef SIDEWARP_CLIENT_CPP_CLUSTER_LAYOUT_CACHE_H_
#define SIDEWARP_CLIENT_CPP_CLUSTER_LAYOUT_CACHE_H_

#include <cstdint>
#include <memory>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "client/cpp/cluster/layout.h"
#include "sidewarp/mutex.h"

namespace sidewarp::internal {

// Thread-safe. A null layout stands for a model that is not known to be sharded.
class LayoutCache {
 public:
  explicit LayoutCache(const Members& members) : members_(members) {}

  std::shared_ptr<const ShardLayout> Find(const std::string& model) const;
  // That load or the other one that all members hold, whichever has this number. Else null.
  std::shared_ptr<const ShardLayout> FindVersion(const std::string& model, int64_t version) const;

  // Asks the members. After a failure the layout stays as it was.
  absl::StatusOr<std::shared_ptr<const ShardLayout>> Refresh(const std::string& model,
                                                             const Allowance& allowance);
  // The same for the sake of later calls: briefly, and not if that has just been done.
  void RefreshIfDue(const std::string& model, const Allowance& allowance);

  void Forget(const std::string& model);

 private:
  struct Entry {
    std::shared_ptr<const ShardLayout> layout;
    std::shared_ptr<const ShardLayout> previous;
    Deadline asked_at;  // So that a slow survey does not undo a later one.
    Deadline next_refresh;
  };

  void Store(const std::string& model, std::shared_ptr<const ShardLayout> layout,
             std::shared_ptr<const ShardLayout> previous, Deadline asked_at);

  const Members& members_;
  mutable Mutex mutex_;
  absl::flat_hash_map<std::string, Entry> entries_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace sidewarp::internal

#endif  // SIDEWARP_CLIENT_CPP_CLUSTER_LAYOUT_CACHE_H_
