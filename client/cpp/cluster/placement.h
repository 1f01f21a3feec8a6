// Which shard holds which row. These rules are those of sidewarp.v1.ShardedTable, and every client
// of a model must agree on them.
#ifndef SIDEWARP_CLIENT_CPP_CLUSTER_PLACEMENT_H_
#define SIDEWARP_CLIENT_CPP_CLUSTER_PLACEMENT_H_

#include <algorithm>
#include <cstdint>

#include "sidewarp/requests.h"

namespace sidewarp::internal {

struct Place {
  int shard = 0;
  int64_t id = 0;  // As that shard knows it.
};

constexpr int64_t RowsPerShard(int64_t rows, int count) { return (rows + count - 1) / count; }

// Of a table without keys that is split. For `shard` = `count`, its end.
constexpr int64_t FirstRowOf(int shard, int64_t rows, int count) {
  return std::min(shard * RowsPerShard(rows, count), rows);
}

constexpr int ShardOfKey(int64_t key, int count) {
  const uint64_t hash = (static_cast<uint64_t>(key) * 0xD6E8FEB86659FD93) >> 32;
  return static_cast<int>((hash * count) >> 32);
}

inline bool IsOutside(const ShardedTable& table, int64_t id) {
  return !table.keyed && (id < 0 || id >= table.rows);
}

// REQUIRES: the id is not outside the table.
inline Place PlaceOf(const ShardedTable& table, int64_t id, int count) {
  if (table.shard) return {*table.shard, id};
  if (table.keyed) return {ShardOfKey(id, count), id};
  const int64_t each = RowsPerShard(table.rows, count);
  return {static_cast<int>(id / each), id % each};
}

}  // namespace sidewarp::internal

#endif  // SIDEWARP_CLIENT_CPP_CLUSTER_PLACEMENT_H_
