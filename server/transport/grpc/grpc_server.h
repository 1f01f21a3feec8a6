// Serves sidewarp.v1 over gRPC, with the standard health and reflection services.
#ifndef SIDEWARP_SERVER_TRANSPORT_GRPC_GRPC_SERVER_H_
#define SIDEWARP_SERVER_TRANSPORT_GRPC_GRPC_SERVER_H_

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/base/clock.h"
#include "server/security/options.h"
#include "server/transport/services.h"

namespace grpc {
class Service;
}  // namespace grpc

namespace sidewarp::server {

struct RpcContext;
using ServiceMaker = std::function<std::shared_ptr<grpc::Service>(const RpcContext&)>;

struct GrpcOptions {
  // Each is host:port, where port 0 takes a free one, or unix:PATH.
  std::vector<std::string> addresses = {"127.0.0.1:7410"};
  std::string advertise;  // host:port, or empty to take it from `addresses`.
  bool allow_cuda_ipc = false;
  Duration max_connection_age{0};            // 0 for no limit.
  std::vector<ServiceMaker> other_services;  // Served beside sidewarp.v1, on the same ports.
};

class GrpcServer {
 public:
  static absl::StatusOr<std::unique_ptr<GrpcServer>> Start(const GrpcOptions& options,
                                                           const SecurityOptions& security,
                                                           const Services& services);
  // Cancels what has not been drained.
  virtual ~GrpcServer() = default;

  // With the ports that were taken.
  virtual const std::vector<std::string>& addresses() const = 0;

  // Health checks say NOT_SERVING from now on, but calls are still taken.
  virtual void TurnUnready() = 0;
  // Refuses new calls and returns when the others are answered. At `deadline` it cancels them.
  virtual void Drain(Time deadline) = 0;
};

}  // namespace sidewarp::server

#endif  // SIDEWARP_SERVER_TRANSPORT_GRPC_GRPC_SERVER_H_
