#include "server/transport/grpc/sidewarp_service.h"

#include <utility>

#include "server/transport/admin.h"
#include "server/transport/cache_admin.h"
#include "server/transport/pending_call.h"

namespace sidewarp::server {

SidewarpService::SidewarpService(const RpcContext& context) : LimitedService(context) {
  ServeCall<v1::AttentionRequest, v1::AttentionResponse>("Attention");
  ServeCall<v1::LookupRequest, v1::LookupResponse>("Lookup");
  ServeCall<v1::UpsertRequest, v1::UpsertResponse>("Upsert");
  ServeCall<v1::UpdateRequest, v1::UpdateResponse>("Update");
  ServeCallStream<v1::CallRequest, v1::CallResponse, PendingCall, AnswerOrder::kAsFinished>("Call");
  ServeDownload("HoldBuffer", StartHoldBuffer);
  ServeUpload<v1::WriteBufferResponse>("WriteBuffer", StartWriteBuffer);
  ServeDownload("ReadBuffer", StartReadBuffer);
  ServeKvCaches();
  ServeStatus();
}

void SidewarpService::ServeKvCaches() {
  ServeCall<v1::AttendKvCacheRequest, v1::AttendKvCacheResponse>("AttendKvCache");
  ServeCall<v1::ExportKvCacheRequest, v1::ExportKvCacheResponse>("ExportKvCache");
  const auto answer = [this](const auto& request, auto& response) {
    return Answer(context().services, request, response);
  };
  ServeAtOnce<v1::CreateKvCacheRequest, v1::CreateKvCacheResponse>("CreateKvCache", answer);
  ServeAtOnce<v1::ForkKvCacheRequest, v1::ForkKvCacheResponse>("ForkKvCache", answer);
  ServeAtOnce<v1::TruncateKvCacheRequest, v1::TruncateKvCacheResponse>("TruncateKvCache", answer);
  ServeAtOnce<v1::DescribeKvCacheRequest, v1::DescribeKvCacheResponse>("DescribeKvCache", answer);
  ServeAtOnce<v1::RenewKvCachesRequest, v1::RenewKvCachesResponse>("RenewKvCaches", answer);
  ServeAtOnce<v1::CloseKvCacheRequest, v1::CloseKvCacheResponse>("CloseKvCache", answer);
}

void SidewarpService::ServeStatus() {
  ServeAtOnce<v1::DescribeModelRequest, v1::DescribeModelResponse>(
      "DescribeModel", [this](const auto& request, auto& response) {
        return server::DescribeModel(context().services, request, response);
      });
  ServeAtOnce<v1::GetStatusRequest, v1::GetStatusResponse>(
      "GetStatus", [this](const auto& request, auto& response) {
        DescribeServer(context().services, request, response);
        const MutexLock lock(mutex_);
        response.set_address(own_address_);
        return absl::OkStatus();
      });
  ServeAtOnce<v1::PingRequest, v1::PingResponse>("Ping", [](const auto& request, auto& response) {
    return AnswerPing(request.reply_bytes(), response);
  });
}

void SidewarpService::SetOwnAddress(std::string address) {
  const MutexLock lock(mutex_);
  own_address_ = std::move(address);
}

grpc::Status SidewarpService::PutTables(grpc::ServerContext* rpc,
                                        grpc::ServerReader<v1::PutTablesRequest>* reader,
                                        v1::PutTablesResponse* response) {
  return ToGrpc(server::PutTables(
      context().services, [&](v1::PutTablesRequest& message) { return reader->Read(&message); },
      [&] { return rpc->IsCancelled(); }, *response));
}

grpc::Status SidewarpService::RollBackModel(grpc::ServerContext*,
                                            const v1::RollBackModelRequest* request,
                                            v1::RollBackModelResponse* response) {
  return ToGrpc(server::RollBackModel(context().services, *request, *response));
}

grpc::Status SidewarpService::ExportModel(grpc::ServerContext* rpc,
                                          const v1::ExportModelRequest* request,
                                          grpc::ServerWriter<v1::ExportModelResponse>* writer) {
  return ToGrpc(server::ExportModel(
      context().services, *request,
      [&](const v1::ExportModelResponse& message) { return writer->Write(message); },
      [&] { return rpc->IsCancelled(); }));
}

grpc::Status SidewarpService::UnloadModel(grpc::ServerContext*,
                                          const v1::UnloadModelRequest* request,
                                          v1::UnloadModelResponse*) {
  return ToGrpc(context().services.models.Remove(request->model()));
}

}  // namespace sidewarp::server
