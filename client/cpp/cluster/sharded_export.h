// Saves a sharded model as the one file that one server would write.
#ifndef SIDEWARP_CLIENT_CPP_CLUSTER_SHARDED_EXPORT_H_
#define SIDEWARP_CLIENT_CPP_CLUSTER_SHARDED_EXPORT_H_

#include <string>

#include "absl/status/statusor.h"
#include "client/cpp/cluster/allowance.h"
#include "client/cpp/cluster/layout.h"
#include "client/cpp/cluster/members.h"

namespace sidewarp::internal {

// The file's header needs the sizes of all parts, and its tables take turns among the shards. So
// the parts first go to files beside `path`, which are joined and removed.
absl::StatusOr<ModelStatus> ExportShards(const Members& members, const ShardLayout& layout,
                                         const std::string& path, const ExportOptions& options,
                                         const Allowance& allowance);

}  // namespace sidewarp::internal

#endif  // SIDEWARP_CLIENT_CPP_CLUSTER_SHARDED_EXPORT_H_
