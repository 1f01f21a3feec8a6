// The RPCs of sidewarp.v1.
#ifndef SIDEWARP_SERVER_TRANSPORT_GRPC_SIDEWARP_SERVICE_H_
#define SIDEWARP_SERVER_TRANSPORT_GRPC_SIDEWARP_SERVICE_H_

#include <string>

#include "server/transport/grpc/limited_service.h"
#include "sidewarp/mutex.h"
#include "sidewarp/v1/service.grpc.pb.h"

namespace sidewarp::server {

class SidewarpService final : public LimitedService<v1::SidewarpService> {
 public:
  explicit SidewarpService(const RpcContext& context);

  // A port of 0 is known only once calls can arrive.
  void SetOwnAddress(std::string address);

  // These block, so they stay synchronous and get threads of their own.
  grpc::Status PutTables(grpc::ServerContext* rpc, grpc::ServerReader<v1::PutTablesRequest>* reader,
                         v1::PutTablesResponse* response) override;
  grpc::Status RollBackModel(grpc::ServerContext* rpc, const v1::RollBackModelRequest* request,
                             v1::RollBackModelResponse* response) override;
  grpc::Status ExportModel(grpc::ServerContext* rpc, const v1::ExportModelRequest* request,
                           grpc::ServerWriter<v1::ExportModelResponse>* writer) override;
  grpc::Status UnloadModel(grpc::ServerContext* rpc, const v1::UnloadModelRequest* request,
                           v1::UnloadModelResponse* response) override;

 private:
  void ServeKvCaches();
  void ServeStatus();

  Mutex mutex_;
  std::string own_address_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace sidewarp::server

#endif  // SIDEWARP_SERVER_TRANSPORT_GRPC_SIDEWARP_SERVICE_H_
