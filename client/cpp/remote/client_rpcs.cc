// The methods of Client that are one unary RPC.
#include "client/cpp/cluster/cluster.h"
#include "client/cpp/remote/grpc_route.h"
#include "client/cpp/remote/model_rpc.h"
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

absl::StatusOr<ModelStatus> Client::DescribeModel(const std::string& model,
                                                  const CallOptions& options) const {
  if (cluster_) return cluster_->DescribeModel(model, options);
  v1::DescribeModelRequest request;
  request.set_model(model);
  v1::DescribeModelResponse response;
  SW_RETURN_IF_ERROR(RunUnary(grpc_->connection(), "DescribeModel", request, response, options));
  return internal::DecodeModel(response.model());
}

absl::StatusOr<ModelStatus> Client::RollBackModel(const std::string& model, int64_t version,
                                                  const CallOptions& options) const {
  if (cluster_) return cluster_->RollBackModel(model, version, options);
  v1::RollBackModelRequest request;
  request.set_model(model);
  request.set_version(version);
  v1::RollBackModelResponse response;
  SW_RETURN_IF_ERROR(RunUnary(grpc_->connection(), "RollBackModel", request, response, options));
  return internal::DecodeModel(response.model());
}

absl::Status Client::UnloadModel(const std::string& model, const CallOptions& options) const {
  if (cluster_) return cluster_->UnloadModel(model, options);
  v1::UnloadModelRequest request;
  request.set_model(model);
  v1::UnloadModelResponse response;
  return RunUnary(grpc_->connection(), "UnloadModel", request, response, options);
}

absl::StatusOr<ServerStatus> Client::GetStatus(const CallOptions& options) const {
  if (cluster_) return cluster_->GetStatus(options);
  v1::GetStatusResponse response;
  SW_RETURN_IF_ERROR(
      RunUnary(grpc_->connection(), "GetStatus", v1::GetStatusRequest(), response, options));
  ServerStatus status = {.version = response.version(),
                         .host_table_bytes = response.host_table_bytes(),
                         .host_table_bytes_limit = response.host_table_bytes_limit(),
                         .durable = response.durable(),
                         .address = response.address()};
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
  if (cluster_) return cluster_->GetMetrics(options);
  v1::GetStatusRequest request;
  request.set_with_metrics(true);
  v1::GetStatusResponse response;
  SW_RETURN_IF_ERROR(RunUnary(grpc_->connection(), "GetStatus", request, response, options));
  return std::move(*response.mutable_metrics());
}

}  // namespace sidewarp
