// The RPCs that last as long as their clients like, and so must be told of a shutdown.
#ifndef SIDEWARP_SERVER_TRANSPORT_GRPC_OPEN_STREAMS_H_
#define SIDEWARP_SERVER_TRANSPORT_GRPC_OPEN_STREAMS_H_

#include <memory>

#include "absl/container/flat_hash_map.h"
#include "sidewarp/mutex.h"

namespace sidewarp::server {

// Owns each stream until it is done. Thread-safe.
class OpenStreams {
 public:
  class Stream {
   public:
    virtual ~Stream() = default;
    // Ends the RPC once it has answered what it has taken on. It may already have ended.
    virtual void Drain() = 0;
  };

  // Drains it at once if the shutdown has begun.
  void Add(const std::shared_ptr<Stream>& stream);
  void Remove(const Stream* stream);
  void DrainAll();

 private:
  Mutex mutex_;
  bool draining_ ABSL_GUARDED_BY(mutex_) = false;
  absl::flat_hash_map<const Stream*, std::shared_ptr<Stream>> streams_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace sidewarp::server

#endif  // SIDEWARP_SERVER_TRANSPORT_GRPC_OPEN_STREAMS_H_
