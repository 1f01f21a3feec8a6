// Tells the operator who else can reach the server.
#ifndef SIDEWARP_SERVER_SECURITY_EXPOSURE_H_
#define SIDEWARP_SERVER_SECURITY_EXPOSURE_H_

#include <string>
#include <vector>

#include "server/security/options.h"

namespace sidewarp::server {

// Logs a warning if any of the addresses to listen on is beyond loopback, unless calls are both
// encrypted and authenticated.
void WarnOfExposure(const std::vector<std::string>& addresses, const SecurityOptions& options);

}  // namespace sidewarp::server

#endif  // SIDEWARP_SERVER_SECURITY_EXPOSURE_H_
