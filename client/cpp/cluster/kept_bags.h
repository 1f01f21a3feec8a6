// On a list the client keeps a lookup's ids for its update, since no one server has them all, or
// takes the whole step.
#ifndef SIDEWARP_CLIENT_CPP_CLUSTER_KEPT_BAGS_H_
#define SIDEWARP_CLIENT_CPP_CLUSTER_KEPT_BAGS_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>

#include "absl/status/statusor.h"
#include "client/cpp/deadline.h"
#include "sidewarp/mutex.h"
#include "sidewarp/writes.h"

namespace sidewarp::internal {

// Thread-safe. Like a server, it drops bags after a minute or when newer ones need their memory.
class KeptBags {
 public:
  // Copies the bags, and returns LookupResult::kept_ids. `model_version` may be 0 for any.
  absl::StatusOr<uint64_t> Keep(const LookupRequest& lookup, int64_t model_version);

  // Puts the bags in the place of the kept_ids of `update`, which must have a token. They serve
  // only the first token that asks.
  absl::Status Restore(UpdateRequest& update);

 private:
  struct Kept {
    LookupRequest lookup;
    size_t bytes = 0;
    Deadline expires_at;
    std::optional<WriteToken> token;
  };

  void DropOld() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Mutex mutex_;
  std::map<uint64_t, Kept> kept_ ABSL_GUARDED_BY(mutex_);  // Oldest first.
  uint64_t last_handle_ ABSL_GUARDED_BY(mutex_) = 0;
  size_t bytes_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace sidewarp::internal

#endif  // SIDEWARP_CLIENT_CPP_CLUSTER_KEPT_BAGS_H_
