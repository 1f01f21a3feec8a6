// Upserts and updates on a list: split among shards, or repeated on every replica. All parts carry
// the request's token, which it must have.
#ifndef SIDEWARP_CLIENT_CPP_CLUSTER_LIST_WRITES_H_
#define SIDEWARP_CLIENT_CPP_CLUSTER_LIST_WRITES_H_

#include "absl/status/statusor.h"
#include "client/cpp/cluster/allowance.h"
#include "client/cpp/cluster/layout.h"
#include "client/cpp/cluster/members.h"
#include "sidewarp/writes.h"

namespace sidewarp::internal {

absl::StatusOr<WriteResult> WriteToShards(const Members& members, const ShardLayout& layout,
                                          const UpsertRequest& request, const Allowance& allowance);
absl::StatusOr<WriteResult> WriteToShards(const Members& members, const ShardLayout& layout,
                                          const UpdateRequest& request, const Allowance& allowance);

// To the first member that has the model, which checks the request, and then to the others.
absl::StatusOr<WriteResult> WriteToReplicas(const Members& members, const UpsertRequest& request,
                                            const Allowance& allowance);
absl::StatusOr<WriteResult> WriteToReplicas(const Members& members, const UpdateRequest& request,
                                            const Allowance& allowance);

}  // namespace sidewarp::internal

#endif  // SIDEWARP_CLIENT_CPP_CLUSTER_LIST_WRITES_H_
