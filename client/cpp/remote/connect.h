#ifndef SIDEWARP_CLIENT_CPP_REMOTE_CONNECT_H_
#define SIDEWARP_CLIENT_CPP_REMOTE_CONNECT_H_

#include <string>

#include "sidewarp/client.h"

namespace sidewarp::internal {

// A client of one address that has not yet tried it. REQUIRES: the credentials have been resolved.
Client OpenClient(const std::string& address, const ClientOptions& options);

}  // namespace sidewarp::internal

#endif  // SIDEWARP_CLIENT_CPP_REMOTE_CONNECT_H_
