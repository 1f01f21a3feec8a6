// TLS and the check of tokens, for gRPC's listeners. It includes gRPC, so it stays inside the
// transports.
#ifndef SIDEWARP_SERVER_TRANSPORT_GRPC_CREDENTIALS_H_
#define SIDEWARP_SERVER_TRANSPORT_GRPC_CREDENTIALS_H_

#include <memory>

#include "absl/status/statusor.h"
#include "grpcpp/security/server_credentials.h"
#include "grpcpp/server_context.h"
#include "server/security/file_watcher.h"
#include "server/security/grant.h"
#include "server/security/options.h"
#include "server/transport/services.h"

namespace sidewarp::server {

// With tokens, both kinds check the headers of every RPC of every service, before its messages are
// parsed or its handler runs. It must outlive the grpc::Server.
struct Credentials {
  static absl::StatusOr<Credentials> Make(const SecurityOptions& options, const Tokens* tokens);

  std::shared_ptr<grpc::ServerCredentials> for_tcp;
  std::shared_ptr<grpc::ServerCredentials> for_unix;
  std::unique_ptr<FileWatcher> tls_watcher;
};

// For a stream that checks each of its calls. Null if the server has no tokens.
std::shared_ptr<const Grant> GrantOf(const Services& services, const grpc::ServerContextBase& rpc);

}  // namespace sidewarp::server

#endif  // SIDEWARP_SERVER_TRANSPORT_GRPC_CREDENTIALS_H_
