// The calls that describe the server and manage its models. All but the two that describe may
// block.
#ifndef SIDEWARP_SERVER_TRANSPORT_ADMIN_H_
#define SIDEWARP_SERVER_TRANSPORT_ADMIN_H_

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "server/transport/services.h"
#include "sidewarp/v1/service.pb.h"

namespace sidewarp::server {

void DescribeServer(const Services& services, const v1::GetStatusRequest& request,
                    v1::GetStatusResponse& response);
absl::Status DescribeModel(const Services& services, const v1::DescribeModelRequest& request,
                           v1::DescribeModelResponse& response);

// Ends when `read` finds the end of the stream. The model is published only if it is whole and
// `cancelled` then says no.
absl::Status PutTables(const Services& services,
                       absl::FunctionRef<bool(v1::PutTablesRequest&)> read,
                       absl::FunctionRef<bool()> cancelled, v1::PutTablesResponse& response);

absl::Status RollBackModel(const Services& services, const v1::RollBackModelRequest& request,
                           v1::RollBackModelResponse& response);

// `write` returns false if the client has gone.
absl::Status ExportModel(const Services& services, const v1::ExportModelRequest& request,
                         absl::FunctionRef<bool(const v1::ExportModelResponse&)> write,
                         absl::FunctionRef<bool()> cancelled);

}  // namespace sidewarp::server

#endif  // SIDEWARP_SERVER_TRANSPORT_ADMIN_H_
