// What the members of a list hold of a model, and the load that they agree on.
#ifndef SIDEWARP_CLIENT_CPP_CLUSTER_LAYOUT_H_
#define SIDEWARP_CLIENT_CPP_CLUSTER_LAYOUT_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "client/cpp/cluster/allowance.h"
#include "client/cpp/cluster/members.h"
#include "sidewarp/requests.h"

namespace sidewarp::internal {

// Each member's answer to DescribeModel.
using Survey = std::vector<absl::StatusOr<ModelStatus>>;

Survey TakeSurvey(const Members& members, const std::string& model, const Allowance& allowance);

// One load of a sharded model, which all members hold.
struct ShardLayout {
  // `field` is for the error.
  absl::StatusOr<size_t> FindTable(std::string_view field, const std::string& name) const;
  // The number that callers see.
  int64_t version() const { return versions[0]; }
  int count() const { return static_cast<int>(versions.size()); }

  std::string model;
  uint64_t load = 0;
  std::vector<ShardedTable> tables;
  absl::flat_hash_map<std::string, size_t> positions;
  // Of each table, unless the load was no longer being served by those that hold it.
  std::vector<std::optional<RowFormat>> formats;
  std::vector<int64_t> versions;  // Each member's number for it.
};

// All loads that every member holds, as served or as previous: first the one that shard 0 serves.
// None if the model is not sharded, as far as the members that answered know.
absl::StatusOr<std::vector<ShardLayout>> AgreedLayouts(const Members& members,
                                                       const Survey& survey);

// The model as one server would describe it.
absl::StatusOr<ModelStatus> JoinStatuses(const Members& members, const Survey& survey);

// Adds a shard's part of a table to the spec of the whole, which starts as the first part's.
void AddPart(const TableSpec& part, TableSpec& whole);

}  // namespace sidewarp::internal

#endif  // SIDEWARP_CLIENT_CPP_CLUSTER_LAYOUT_H_
