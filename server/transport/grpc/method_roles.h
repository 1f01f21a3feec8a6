// Which token each RPC needs.
#ifndef SIDEWARP_SERVER_TRANSPORT_GRPC_METHOD_ROLES_H_
#define SIDEWARP_SERVER_TRANSPORT_GRPC_METHOD_ROLES_H_

#include <string_view>

#include "server/security/grant.h"

namespace sidewarp::server {

// `path` is "/package.Service/Method". One that is not listed is for admins, so a new RPC is closed
// until someone decides otherwise.
Role RoleNeededFor(std::string_view path);

}  // namespace sidewarp::server

#endif  // SIDEWARP_SERVER_TRANSPORT_GRPC_METHOD_ROLES_H_
