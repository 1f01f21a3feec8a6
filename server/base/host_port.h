// TCP addresses to listen on.
#ifndef SIDEWARP_SERVER_BASE_HOST_PORT_H_
#define SIDEWARP_SERVER_BASE_HOST_PORT_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace sidewarp::server {

struct HostPort {
  std::string host;  // An IPv6 address is in brackets.
  int port = 0;

  // An IPv6 host may lack its brackets, since Kubernetes gives a pod's address without them.
  static absl::StatusOr<HostPort> Parse(std::string_view text);
  std::string BareHost() const;
  bool NamesOneHost() const;  // Unlike 0.0.0.0 and [::].
  std::string ToString() const;
};

}  // namespace sidewarp::server

#endif  // SIDEWARP_SERVER_BASE_HOST_PORT_H_
