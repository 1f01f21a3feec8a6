// A lane's room for tensors, which grows by added regions and gives them back when they lie unused.
#ifndef SIDEWARP_CLIENT_CPP_LANE_SPACE_H_
#define SIDEWARP_CLIENT_CPP_LANE_SPACE_H_

#include <condition_variable>
#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "client/cpp/deadline.h"
#include "client/cpp/lane/region.h"
#include "sidewarp/mutex.h"

namespace sidewarp::internal {

// Thread-safe.
class Space {
 public:
  // `on_growth` is called after a region has been added, when Trim has new work.
  Space(std::string socket_path, std::string token, std::shared_ptr<Region> first,
        std::chrono::nanoseconds patience, absl::AnyInvocable<void()> on_growth);

  uint64_t lane() const { return first_->lane(); }

  // Asks the server for more if it must. RESOURCE_EXHAUSTED if that is refused.
  absl::StatusOr<Block> Allocate(size_t size, Deadline deadline);

  // Gives back the regions that have not been needed for a while. Returns when to call it again.
  Deadline Trim();

 private:
  struct Added {
    std::shared_ptr<Region> region;
    bool used_lately = true;
  };

  std::optional<Block> TakeFromAdded(size_t size) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::StatusOr<std::shared_ptr<Region>> AskForRegion(size_t needed, size_t wanted,
                                                       Deadline deadline);
  // Returns until when the server may still count what was given back.
  Deadline GiveBackEmpty(bool spare_those_used_lately);

  const std::string socket_path_;
  const std::string token_;
  const std::shared_ptr<Region> first_;
  const std::chrono::nanoseconds patience_;
  absl::AnyInvocable<void()> on_growth_;

  Mutex mutex_;
  std::condition_variable grown_;
  std::vector<Added> added_ ABSL_GUARDED_BY(mutex_);
  bool growing_ ABSL_GUARDED_BY(mutex_) = false;
  Deadline next_trim_ ABSL_GUARDED_BY(mutex_);
  Deadline settled_at_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace sidewarp::internal

#endif  // SIDEWARP_CLIENT_CPP_LANE_SPACE_H_
