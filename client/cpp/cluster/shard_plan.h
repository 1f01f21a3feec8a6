// Deals a model's tables out to shards, and reads each shard's part of them.
#ifndef SIDEWARP_CLIENT_CPP_CLUSTER_SHARD_PLAN_H_
#define SIDEWARP_CLIENT_CPP_CLUSTER_SHARD_PLAN_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "sidewarp/client.h"
#include "sidewarp/table_files.h"

namespace sidewarp::internal {

// REQUIRES: `by` is not kReplicate.
absl::StatusOr<std::vector<ShardedTable>> PlanShards(std::span<const TableSpec> tables, ShardBy by,
                                                     int count);

// The tables of shard `shard.index`. They read through `read`, which must outlive them.
absl::StatusOr<std::vector<TableSource>> SourcesOfShard(std::span<const TableSpec> tables,
                                                        const Client::TableReader& read,
                                                        const Shard& shard);

}  // namespace sidewarp::internal

#endif  // SIDEWARP_CLIENT_CPP_CLUSTER_SHARD_PLAN_H_
