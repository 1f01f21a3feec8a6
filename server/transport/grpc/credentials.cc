#include "server/transport/grpc/credentials.h"

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/log/log.h"
#include "grpc/credentials.h"
#include "grpcpp/security/tls_credentials_options.h"
#include "server/base/errors.h"
#include "server/security/tls_files.h"
#include "server/security/tokens.h"
#include "server/transport/grpc/method_roles.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::server {
namespace {

constexpr char kAuthorizationKey[] = "authorization";

std::string_view ViewOf(const grpc_slice& slice) {
  return {reinterpret_cast<const char*>(GRPC_SLICE_START_PTR(slice)), GRPC_SLICE_LENGTH(slice)};
}

void CheckHeaders(void* tokens, grpc_auth_context*, const grpc_metadata* headers, size_t count,
                  grpc_process_auth_metadata_done_cb done, void* call) {
  std::string_view path, token;
  int authorizations = 0;
  for (size_t i = 0; i < count; ++i) {
    const std::string_view key = ViewOf(headers[i].key);
    if (key == ":path") path = ViewOf(headers[i].value);
    if (key != kAuthorizationKey) continue;
    token = BearerToken(ViewOf(headers[i].value));
    ++authorizations;
  }
  const absl::Status status =
      authorizations > 1 ? absl::UnauthenticatedError("authorization is given more than once")
                         : static_cast<const Tokens*>(tokens)->Check(token, RoleNeededFor(path));
  if (status.ok()) return done(call, nullptr, 0, nullptr, 0, GRPC_STATUS_OK, nullptr);
  LOG_EVERY_N_SEC(WARNING, 10) << "refusing " << Quoted(path) << ": " << status.message();
  done(call, nullptr, 0, nullptr, 0, static_cast<grpc_status_code>(status.code()),
       std::string(status.message()).c_str());
}

// gRPC's C++ classes allow such a check with TLS only, but its core has no such rule.
class GuardedCredentials final : public grpc::ServerCredentials {
 public:
  GuardedCredentials(grpc_server_credentials* owned, const Tokens* tokens)
      : ServerCredentials(owned) {
    if (tokens == nullptr) return;
    grpc_server_credentials_set_auth_metadata_processor(
        owned, {.process = CheckHeaders, .state = const_cast<Tokens*>(tokens)});
  }
};

using CertificateProvider = grpc::experimental::InMemoryCertificateProvider;

absl::Status Provide(const TlsPem& pem, CertificateProvider& provider) {
  if (!pem.client_ca.empty()) SW_RETURN_IF_ERROR(provider.UpdateRoot(pem.client_ca));
  return provider.UpdateIdentityKeyCertPair(
      std::vector<grpc::experimental::IdentityKeyOrSignerCertPair>{{pem.key, pem.chain}});
}

}  // namespace

absl::StatusOr<Credentials> Credentials::Make(const SecurityOptions& options,
                                              const Tokens* tokens) {
  const grpc::internal::GrpcLibrary initialised;
  Credentials made;
  made.for_tcp = made.for_unix =
      std::make_shared<GuardedCredentials>(grpc_insecure_server_credentials_create(), tokens);
  if (options.tls_cert.empty()) return made;

  const auto provider = std::make_shared<CertificateProvider>();
  const auto provide = [provider](const TlsPem& pem) { return Provide(pem, *provider); };
  SW_ASSIGN_OR_RETURN(made.tls_watcher, WatchTlsFiles(options, provide));
  auto tls = grpc::experimental::TlsServerCredentialsOptions::Create(provider);
  SW_RETURN_IF_ERROR(tls.status());
  if (!options.tls_client_ca.empty()) {
    tls->set_root_certificate_provider(provider);
    tls->set_cert_request_type(GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  }
  made.for_tcp = std::make_shared<GuardedCredentials>(
      grpc_tls_server_credentials_create(tls->c_credentials_options()), tokens);
  return made;
}

std::shared_ptr<const Grant> GrantOf(const Services& services, const grpc::ServerContextBase& rpc) {
  if (services.tokens == nullptr) return nullptr;
  const auto header = rpc.client_metadata().find(kAuthorizationKey);
  if (header == rpc.client_metadata().end()) return services.tokens->Find("");
  return services.tokens->Find(BearerToken({header->second.data(), header->second.size()}));
}

}  // namespace sidewarp::server
