// The permissions of the unix sockets that the server listens on.
#ifndef SIDEWARP_SERVER_SECURITY_SOCKET_MODE_H_
#define SIDEWARP_SERVER_SECURITY_SOCKET_MODE_H_

#include <sys/types.h>

#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace sidewarp::server {

// Calls `listen`, which makes sockets at `paths`. They are closed to other users from their first
// moment, and then get `mode`. It changes the process's umask meanwhile, so call it at start only.
absl::Status ListenWithMode(const std::vector<std::string>& paths, mode_t mode,
                            absl::FunctionRef<absl::Status()> listen);

}  // namespace sidewarp::server

#endif  // SIDEWARP_SERVER_SECURITY_SOCKET_MODE_H_
