// Keeps a client's caches from expiring, and releases those that are dropped.
#ifndef SIDEWARP_CLIENT_CPP_KV_LEASES_H_
#define SIDEWARP_CLIENT_CPP_KV_LEASES_H_

#include <chrono>
#include <condition_variable>
#include <memory>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "client/cpp/call.h"
#include "sidewarp/mutex.h"

namespace sidewarp::internal {

// Thread-safe. Its thread starts with the first cache.
class Leases {
 public:
  Leases(std::shared_ptr<Route> route, std::string server)
      : route_(std::move(route)), server_(std::move(server)) {}
  Leases(const Leases&) = delete;
  Leases& operator=(const Leases&) = delete;
  // Waits a few seconds at most for the releases that are still to be made.
  ~Leases();

  const std::shared_ptr<Route>& route() const { return route_; }
  const std::string& server() const { return server_; }

  void Keep(const std::string& id, std::chrono::milliseconds lease);
  // These two do nothing for a cache that is no longer kept.
  absl::Status Release(const std::string& id, const CallOptions& options);
  void ReleaseSoon(const std::string& id);

 private:
  void Run();
  void Renew(const std::vector<std::string>& ids);
  absl::Status Close(const std::string& id, const CallOptions& options) const;

  const std::shared_ptr<Route> route_;
  const std::string server_;
  std::thread thread_;  // Started under the mutex.

  Mutex mutex_;
  std::condition_variable changed_;
  // By id, the time between renewals.
  absl::flat_hash_map<std::string, std::chrono::nanoseconds> periods_ ABSL_GUARDED_BY(mutex_);
  std::vector<std::string> dropped_ ABSL_GUARDED_BY(mutex_);
  Deadline renews_at_ ABSL_GUARDED_BY(mutex_) = kNever;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace sidewarp::internal

#endif  // SIDEWARP_CLIENT_CPP_KV_LEASES_H_
