// TCP addresses to listen on.
#ifndef SIDEWARP_SERVER_BASE_HOST_PORT_H_
#define SIDEWARP_SERVER_BASE_HOST_PORT_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace sidewarp::server {

struct HostPort {
  std::string host;  // An IPv6 address keeps its brackets.
  int port = 0;

  static absl::StatusOr<HostPort> Parse(std::string_view text);
  std::string BareHost() const;
  bool NamesOneHost() const;  // Unlike 0.0.0.0 and [::].
  std::string ToString() const;
};

absl::Status CannotListenError(std::string_view addresses);

}  // namespace sidewarp::server

#endif  // SIDEWARP_SERVER_BASE_HOST_PORT_H_
