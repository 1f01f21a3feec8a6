// Loading, rolling back and unloading a model on all members of a list.
#ifndef SIDEWARP_CLIENT_CPP_CLUSTER_LIST_VERSIONS_H_
#define SIDEWARP_CLIENT_CPP_CLUSTER_LIST_VERSIONS_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "client/cpp/cluster/allowance.h"
#include "client/cpp/cluster/members.h"
#include "sidewarp/client.h"

namespace sidewarp::internal {

// One member after another. After a failure, those that took the load are rolled back.
absl::Status LoadOnAll(const Members& members, const std::string& model,
                       std::vector<TableSpec> tables, const Client::TableReader& read,
                       const LoadOptions& options, const Allowance& allowance);

absl::Status RollBackAll(const Members& members, const std::string& model, int64_t version,
                         const Allowance& allowance);

absl::Status UnloadAll(const Members& members, const std::string& model,
                       const Allowance& allowance);

}  // namespace sidewarp::internal

#endif  // SIDEWARP_CLIENT_CPP_CLUSTER_LIST_VERSIONS_H_
