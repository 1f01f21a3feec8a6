// What the blocking RPCs on models share.
#ifndef SIDEWARP_CLIENT_CPP_REMOTE_MODEL_RPC_H_
#define SIDEWARP_CLIENT_CPP_REMOTE_MODEL_RPC_H_

#include <future>
#include <utility>

#include "client/cpp/remote/connection.h"
#include "sidewarp/requests.h"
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
  return status;
}

}  // namespace sidewarp::internal

#endif  // SIDEWARP_CLIENT_CPP_REMOTE_MODEL_RPC_H_
