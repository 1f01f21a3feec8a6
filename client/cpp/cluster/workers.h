// The threads that run the calls on a Cluster that nobody waits for.
#ifndef SIDEWARP_CLIENT_CPP_CLUSTER_WORKERS_H_
#define SIDEWARP_CLIENT_CPP_CLUSTER_WORKERS_H_

#include <memory>

#include "client/cpp/call.h"
#include "client/cpp/cluster/cluster.h"

namespace sidewarp::internal {

// Thread-safe. Threads start as calls need them, and end when they have been idle for a while.
class Workers {
 public:
  Workers();
  Workers(const Workers&) = delete;
  Workers& operator=(const Workers&) = delete;
  ~Workers();

  // Finishes `call`, a ClusterCall that keeps `cluster` alive.
  void Run(Cluster& cluster, Call& call);

 private:
  class Shift;
  class Queue;

  // Shared with the threads, since one of them may drop the last reference to the cluster.
  const std::shared_ptr<Queue> queue_;
};

}  // namespace sidewarp::internal

#endif  // SIDEWARP_CLIENT_CPP_CLUSTER_WORKERS_H_
