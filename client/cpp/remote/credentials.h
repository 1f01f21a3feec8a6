// A client's token and TLS files: their defaults from the environment, and their checks.
#ifndef SIDEWARP_CLIENT_CPP_REMOTE_CREDENTIALS_H_
#define SIDEWARP_CLIENT_CPP_REMOTE_CREDENTIALS_H_

#include "absl/status/status.h"
#include "sidewarp/options.h"

namespace sidewarp::internal {

// Afterwards `options.token` has a value, which is empty for none.
absl::Status ResolveCredentials(ClientOptions& options);

}  // namespace sidewarp::internal

#endif  // SIDEWARP_CLIENT_CPP_REMOTE_CREDENTIALS_H_
