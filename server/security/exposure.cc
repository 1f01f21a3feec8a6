#include "server/security/exposure.h"

#include <arpa/inet.h>
#include <netinet/in.h>

#include "absl/log/log.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "server/base/host_port.h"
#include "sidewarp/unix_socket.h"

namespace sidewarp::server {
namespace {

// Any other name counts as exposed, whatever it resolves to today.
bool IsLoopback(const std::string& host) {
  if (in_addr v4{}; inet_pton(AF_INET, host.c_str(), &v4) == 1) {
    return ntohl(v4.s_addr) >> 24 == IN_LOOPBACKNET;
  }
  if (in6_addr v6{}; inet_pton(AF_INET6, host.c_str(), &v6) == 1) {
    return IN6_IS_ADDR_LOOPBACK(&v6) ||
           (IN6_IS_ADDR_V4MAPPED(&v6) && v6.s6_addr[12] == IN_LOOPBACKNET);
  }
  return absl::EqualsIgnoreCase(host, "localhost");
}

}  // namespace

void WarnOfExposure(const std::vector<std::string>& addresses, const SecurityOptions& options) {
  std::vector<std::string> exposed;
  for (const std::string& address : addresses) {
    if (UnixPathOf(address)) continue;
    const absl::StatusOr<HostPort> tcp = HostPort::Parse(address);
    if (tcp.ok() && !IsLoopback(tcp->BareHost())) exposed.push_back(address);
  }
  if (exposed.empty()) return;
  const std::string where = "listening beyond loopback, on " + absl::StrJoin(exposed, " and ");
  const bool encrypted = !options.tls_cert.empty();
  const bool authenticated = !options.token_file.empty() || !options.tls_client_ca.empty();
  if (!encrypted && !authenticated) {
    LOG(WARNING) << "*** INSECURE: " << where
                 << ", with neither TLS nor tokens. ANYONE WHO CAN CONNECT CAN READ, REPLACE AND "
                    "DELETE EVERY MODEL. Give --tls-cert, --tls-key and --token-file. ***";
  } else if (!encrypted) {
    LOG(WARNING) << where << ", without --tls-cert: tokens and tensors travel in the clear";
  } else if (!authenticated) {
    LOG(WARNING) << where << ", without --token-file or --tls-client-ca: anyone who can connect "
                 << "can read, replace and delete every model";
  }
}

}  // namespace sidewarp::server
