// Why the server cannot listen at an address, and what to do about it.
#ifndef SIDEWARP_SERVER_BASE_LISTEN_ERRORS_H_
#define SIDEWARP_SERVER_BASE_LISTEN_ERRORS_H_

#include <string>

#include "absl/status/status.h"
#include "server/base/host_port.h"

namespace sidewarp::server {

// For after a library has failed to bind `address`. None gives the reason, so this tries it again.
absl::Status CannotListenError(const HostPort& address);

// OK if a unix socket can be made at `path`, perhaps in the place of one that nobody listens at.
absl::Status CheckSocketPath(const std::string& path);

}  // namespace sidewarp::server

#endif  // SIDEWARP_SERVER_BASE_LISTEN_ERRORS_H_
