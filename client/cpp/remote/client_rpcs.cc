// The methods of Client that connect, and those that are one unary RPC.
#include "absl/strings/str_format.h"
#include "client/cpp/remote/grpc_route.h"
#include "client/cpp/remote/model_rpc.h"
#include "client/cpp/router.h"
#include "sidewarp/client.h"
#include "sidewarp/status_macros.h"
#include "sidewarp/v1/service.pb.h"

namespace sidewarp {
namespace {

using internal::Connection;
using internal::DeadlineAfter;
using internal::Message;

absl::Status RunUnary(const Connection& connection, std::string_view method, const Message& request,
                      Message& reply, const CallOptions& options) {
  auto [on_done, end] = internal::AwaitableEnd();
  connection.Unary({method, DeadlineAfter(options.timeout), options.stop}, request, reply,
                   std::move(on_done));
  return end.get();
}

}  // namespace

absl::StatusOr<Client> Client::Connect(const std::string& address, const ClientOptions& options) {
  if (address.find(':') == std::string::npos) {
    return absl::InvalidArgumentError(
        absl::StrFormat("the address is '%s'; it must be HOST:PORT or unix:PATH", address));
  }
  if (options.bulk_connections < 1) {
    return absl::InvalidArgumentError(
        absl::StrFormat("bulk_connections is %d; it must be at least 1", options.bulk_connections));
  }
  auto grpc = std::make_shared<internal::GrpcRoute>(address, options);
  Client client(std::make_shared<internal::Router>(address, options, grpc), grpc);
  absl::Status status = client.Ping({}, {.timeout = options.connect_timeout}).status();
  if (status.ok()) return client;
  if (!absl::IsUnavailable(status) && !absl::IsDeadlineExceeded(status)) return status;
  return absl::UnavailableError(
      absl::StrFormat("no server answers at %s; start sidewarp-server with --listen %s, or correct "
                      "the address (%s)",
                      address, address, status.message()));
}

absl::StatusOr<ModelStatus> Client::DescribeModel(const std::string& model,
                                                  const CallOptions& options) const {
  v1::DescribeModelRequest request;
  request.set_model(model);
  v1::DescribeModelResponse response;
  SW_RETURN_IF_ERROR(RunUnary(grpc_->connection(), "DescribeModel", request, response, options));
  return internal::DecodeModel(response.model());
}

absl::StatusOr<ModelStatus> Client::RollBackModel(const std::string& model, int64_t version,
                                                  const CallOptions& options) const {
  v1::RollBackModelRequest request;
  request.set_model(model);
  request.set_version(version);
  v1::RollBackModelResponse response;
  SW_RETURN_IF_ERROR(RunUnary(grpc_->connection(), "RollBackModel", request, response, options));
  return internal::DecodeModel(response.model());
}

absl::Status Client::UnloadModel(const std::string& model, const CallOptions& options) const {
  v1::UnloadModelRequest request;
  request.set_model(model);
  v1::UnloadModelResponse response;
  return RunUnary(grpc_->connection(), "UnloadModel", request, response, options);
}

absl::StatusOr<ServerStatus> Client::GetStatus(const CallOptions& options) const {
  v1::GetStatusResponse response;
  SW_RETURN_IF_ERROR(
      RunUnary(grpc_->connection(), "GetStatus", v1::GetStatusRequest(), response, options));
  ServerStatus status = {.version = response.version(),
                         .host_table_bytes = response.host_table_bytes(),
                         .host_table_bytes_limit = response.host_table_bytes_limit(),
                         .durable = response.durable()};
  for (const v1::DeviceStatus& device : response.devices()) {
    status.devices.push_back({.name = device.name(),
                              .model = device.model(),
                              .backend = device.backend(),
                              .reason = device.reason(),
                              .failure = device.failure(),
                              .queued_requests = device.queued_requests(),
                              .table_bytes = device.table_bytes(),
                              .table_bytes_limit = device.table_bytes_limit(),
                              .launched_requests = device.launched_requests(),
                              .launches = device.launches(),
                              .kv_page_bytes = device.kv_page_bytes(),
                              .kv_pages_used = device.kv_pages_used(),
                              .kv_pages_free = device.kv_pages_free(),
                              .kv_caches = device.kv_caches()});
  }
  for (const v1::ModelStatus& model : response.models()) {
    status.models.push_back(internal::DecodeModel(model));
  }
  return status;
}

absl::StatusOr<std::string> Client::GetMetrics(const CallOptions& options) const {
  v1::GetStatusRequest request;
  request.set_with_metrics(true);
  v1::GetStatusResponse response;
  SW_RETURN_IF_ERROR(RunUnary(grpc_->connection(), "GetStatus", request, response, options));
  return std::move(*response.mutable_metrics());
}

}  // namespace sidewarp
