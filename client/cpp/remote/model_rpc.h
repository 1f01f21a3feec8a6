// What the blocking RPCs on models share.
#ifndef SIDEWARP_CLIENT_CPP_REMOTE_MODEL_RPC_H_
#define SIDEWARP_CLIENT_CPP_REMOTE_MODEL_RPC_H_

#include <future>
#include <utility>

#include "client/cpp/remote/connection.h"
#include "sidewarp/client.h"
#include "sidewarp/table_files.h"
#include "sidewarp/table_spec_message.h"

namespace sidewarp::internal {

// A handler for the end of an RPC, and the future in which it leaves the status.
inline std::pair<Connection::OnDone, std::future<absl::Status>> AwaitableEnd() {
  std::promise<absl::Status> promise;
  std::future<absl::Status> future = promise.get_future();
  return {[promise = std::move(promise)](const absl::Status& status) mutable {
            promise.set_value(status);
          },
          std::move(future)};
}

// The server says what is wrong with an impossible table.
inline size_t DataBytesOf(const TableSpec& table) {
  return StreamBytesOf(table).value_or(TableBytes()).total();
}

absl::StatusOr<ModelStatus> StreamSources(const Client& client, const std::string& model,
                                          const std::vector<TableSource>& sources,
                                          const LoadOptions& options);

inline void EncodeShard(const Shard& from, v1::Shard& to) {
  to.set_load(from.load);
  to.set_index(from.index);
  to.set_count(from.count);
  for (const ShardedTable& table : from.tables) {
    v1::ShardedTable& field = *to.add_tables();
    field.set_name(table.name);
    field.set_rows(table.rows);
    field.set_dim(table.dim);
    field.set_keyed(table.keyed);
    if (table.shard) field.set_shard(*table.shard);
  }
}

inline Shard DecodeShard(const v1::Shard& from) {
  Shard shard = {.load = from.load(), .index = from.index(), .count = from.count()};
  for (const v1::ShardedTable& table : from.tables()) {
    shard.tables.push_back(
        {.name = table.name(),
         .rows = table.rows(),
         .dim = table.dim(),
         .keyed = table.keyed(),
         .shard = table.has_shard() ? std::optional(table.shard()) : std::nullopt});
  }
  return shard;
}

inline ModelStatus DecodeModel(const v1::ModelStatus& model) {
  ModelStatus status = {.name = model.name(),
                        .version = model.version(),
                        .device = model.device(),
                        .size_bytes = model.size_bytes(),
                        .host_bytes = model.host_bytes(),
                        .previous_version = model.previous_version(),
                        .writes = model.writes(),
                        .failure = model.failure()};
  for (const v1::TableSpec& table : model.tables()) status.tables.push_back(DecodeTableSpec(table));
  if (model.has_shard()) status.shard = DecodeShard(model.shard());
  if (model.has_previous_shard()) status.previous_shard = DecodeShard(model.previous_shard());
  return status;
}

}  // namespace sidewarp::internal

#endif  // SIDEWARP_CLIENT_CPP_REMOTE_MODEL_RPC_H_
