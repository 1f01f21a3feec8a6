// The calls that describe the server and load its models.
#ifndef SIDEWARP_SERVER_TRANSPORT_ADMIN_H_
#define SIDEWARP_SERVER_TRANSPORT_ADMIN_H_

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "server/transport/services.h"
#include "sidewarp/v1/service.pb.h"

namespace sidewarp::server {

void DescribeServer(const Services& services, v1::GetStatusResponse& response);

// Blocks until `read` finds the end of the stream. The model is published only if it is whole and
// `cancelled` then says no.
absl::Status PutTables(const Services& services,
                       absl::FunctionRef<bool(v1::PutTablesRequest&)> read,
                       absl::FunctionRef<bool()> cancelled, v1::PutTablesResponse& response);

}  // namespace sidewarp::server

#endif  // SIDEWARP_SERVER_TRANSPORT_ADMIN_H_
