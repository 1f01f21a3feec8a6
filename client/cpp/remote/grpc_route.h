// Calls over gRPC: small ones on a stream, others as an RPC each, and large tensors by themselves.
#ifndef SIDEWARP_CLIENT_CPP_REMOTE_GRPC_ROUTE_H_
#define SIDEWARP_CLIENT_CPP_REMOTE_GRPC_ROUTE_H_

#include <memory>
#include <mutex>
#include <string>

#include "client/cpp/call.h"
#include "client/cpp/remote/call_stream.h"
#include "client/cpp/remote/connection.h"
#include "client/cpp/remote/held_buffer.h"
#include "sidewarp/mutex.h"
#include "sidewarp/options.h"

namespace sidewarp::internal {

// How a call through a balanced name ends if its tensors are so large that they need a buffer.
absl::Status NeedsOneServerError();

// Starts nothing of gRPC until it is used.
class GrpcRoute final : public Route {
 public:
  GrpcRoute(std::string address, const ClientOptions& options);

  void Send(Call& call) override;

  const Connection& connection();

 private:
  const Connections& bulk_connections();
  std::shared_ptr<CallStream> OpenStream();

  const std::string address_;
  const ClientOptions options_;
  const bool balanced_;
  std::once_flag made_connection_;
  std::unique_ptr<Connection> connection_;
  std::once_flag made_bulk_connections_;
  Connections bulk_connections_;

  Mutex mutex_;
  std::shared_ptr<CallStream> stream_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace sidewarp::internal

#endif  // SIDEWARP_CLIENT_CPP_REMOTE_GRPC_ROUTE_H_
