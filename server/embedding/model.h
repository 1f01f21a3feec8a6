// One version of a set of embedding tables, on one device.
#ifndef SIDEWARP_SERVER_EMBEDDING_MODEL_H_
#define SIDEWARP_SERVER_EMBEDDING_MODEL_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "kernels/allocation.h"
#include "kernels/row_cache.h"
#include "kernels/table.h"
#include "server/base/budget.h"
#include "server/embedding/token_log.h"
#include "server/engine/device_pool.h"
#include "server/storage/data_folder.h"
#include "sidewarp/table_spec.h"

namespace sidewarp::server::embedding {

struct Table {
  // As it is now, and as an export sends it.
  TableSpec CurrentSpec() const;

  TableSpec spec;  // As it was stored by its load.
  size_t position = 0;
  kernels::TableView view;
  std::unique_ptr<kernels::RowCache> cache;

  std::atomic<int64_t> rows = 0;          // A keyed table's keys have the first so many rows.
  std::atomic<float*> moments = nullptr;  // On the device, from the first step of Adagrad on.
};

// Calls pin it by shared_ptr. Once it is published, all that a lookup reads on the host stays as it
// is, and the rest changes only in its turns in the WriteQueue.
struct Model {
  // NOT_FOUND says that `field` names no table.
  absl::StatusOr<Table*> FindTable(std::string_view field, std::string_view table) const;

  std::string name;
  int64_t version = 0;
  std::string asked_device;
  // Empty unless it is a part of a larger model. Only clients make sense of these bytes.
  std::string shard;
  // Why the data folder's copy could not be loaded. It then has no device and no tables.
  absl::Status failure;
  const PoolMember* member = nullptr;
  std::shared_ptr<storage::StoredVersion> stored;  // Null without a data folder.

  // In this order, so that memory is unpinned, then freed, and only then offered to others.
  std::vector<Budget::Share> shares;
  kernels::Allocation host_memory;
  std::vector<kernels::Allocation> memory, registrations;
  std::atomic<size_t> device_bytes = 0;
  size_t host_bytes = 0;

  std::deque<Table> tables;
  absl::flat_hash_map<std::string, Table*> tables_by_name;
  // A float8 1 for each row that a keyed table can have. Pooling these counts the known ids.
  const std::byte* ones = nullptr;

  std::atomic<int64_t> writes = 0;
  TokenLog tokens;
};

}  // namespace sidewarp::server::embedding

#endif  // SIDEWARP_SERVER_EMBEDDING_MODEL_H_
