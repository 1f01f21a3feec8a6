// A lookup of a sharded model: split, sent to the shards at once, and combined.
#ifndef SIDEWARP_CLIENT_CPP_CLUSTER_SHARDED_LOOKUP_H_
#define SIDEWARP_CLIENT_CPP_CLUSTER_SHARDED_LOOKUP_H_

#include "absl/status/statusor.h"
#include "client/cpp/cluster/allowance.h"
#include "client/cpp/cluster/bags.h"
#include "client/cpp/cluster/layout.h"
#include "client/cpp/cluster/members.h"

namespace sidewarp::internal {

// Both set `superseded` also if no shard was asked, since none has then vouched for the layout.
absl::StatusOr<LookupResult> LookUpShards(const Members& members, const ShardLayout& layout,
                                          const LookupRequest& request, const Allowance& allowance);
// The result is float32, on the heap.
absl::StatusOr<LookupResult> PoolBags(const Members& members, const ShardLayout& layout,
                                      const Bags& bags, bool return_timing,
                                      const Allowance& allowance);

// A call over shards takes as long as its slowest part.
inline void KeepSlowest(const std::optional<Timing>& part, std::optional<Timing>& whole) {
  if (part && (!whole || part->total > whole->total)) whole = part;
}

}  // namespace sidewarp::internal

#endif  // SIDEWARP_CLIENT_CPP_CLUSTER_SHARDED_LOOKUP_H_
