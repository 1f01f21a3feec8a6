// A tensor on a GPU is shared with one server, and any other would not find it. So a client of
// several takes only tensors in host memory.
#ifndef SIDEWARP_CLIENT_CPP_CLUSTER_HOST_TENSORS_H_
#define SIDEWARP_CLIENT_CPP_CLUSTER_HOST_TENSORS_H_

#include "absl/status/status.h"
#include "sidewarp/requests.h"
#include "sidewarp/writes.h"

namespace sidewarp::internal {

absl::Status CheckInHostMemory(const AttentionRequest& request);
absl::Status CheckInHostMemory(const LookupRequest& request);
absl::Status CheckInHostMemory(const UpsertRequest& request);
absl::Status CheckInHostMemory(const UpdateRequest& request);

}  // namespace sidewarp::internal

#endif  // SIDEWARP_CLIENT_CPP_CLUSTER_HOST_TENSORS_H_
