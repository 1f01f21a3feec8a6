// The status of a list's members, as one.
#ifndef SIDEWARP_CLIENT_CPP_CLUSTER_LIST_STATUS_H_
#define SIDEWARP_CLIENT_CPP_CLUSTER_LIST_STATUS_H_

#include "absl/status/statusor.h"
#include "client/cpp/cluster/allowance.h"
#include "client/cpp/cluster/members.h"

namespace sidewarp::internal {

// Fails only if no member answers.
absl::StatusOr<ServerStatus> StatusOfAll(const Members& members, const Allowance& allowance);

}  // namespace sidewarp::internal

#endif  // SIDEWARP_CLIENT_CPP_CLUSTER_LIST_STATUS_H_
