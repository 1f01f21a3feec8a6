#include "server/transport/oip/service.h"

#include <memory>
#include <utility>

#include "inference.grpc.pb.h"
#include "server/transport/grpc/call_stream.h"
#include "server/transport/grpc/credentials.h"
#include "server/transport/grpc/unary_call.h"
#include "server/transport/oip/infer_call.h"
#include "server/transport/oip/models.h"

namespace sidewarp::server::oip {
namespace {

using grpc::CallbackServerContext;
using grpc::ServerUnaryReactor;
using inference::ModelStreamInferResponse;

class Service final : public inference::GRPCInferenceService::CallbackService {
 public:
  Service(const RpcContext& context, Probes probes)
      : context_(context), models_(context.services.models), probes_(std::move(probes)) {
    SetMessageAllocatorFor_ModelInfer(&infer_messages_);
  }

  ServerUnaryReactor* ServerLive(CallbackServerContext* rpc, const inference::ServerLiveRequest*,
                                 inference::ServerLiveResponse* response) override {
    response->set_live(probes_.live());
    return FinishNow(rpc, absl::OkStatus());
  }

  ServerUnaryReactor* ServerReady(CallbackServerContext* rpc, const inference::ServerReadyRequest*,
                                  inference::ServerReadyResponse* response) override {
    response->set_ready(probes_.ready());
    return FinishNow(rpc, absl::OkStatus());
  }

  ServerUnaryReactor* ServerMetadata(CallbackServerContext* rpc,
                                     const inference::ServerMetadataRequest*,
                                     inference::ServerMetadataResponse* response) override {
    response->set_name("sidewarp");
    response->set_version(SIDEWARP_VERSION);
    response->add_extensions("model_configuration");
    response->add_extensions("parameters");
    return FinishNow(rpc, absl::OkStatus());
  }

  ServerUnaryReactor* ModelReady(CallbackServerContext* rpc,
                                 const inference::ModelReadyRequest* request,
                                 inference::ModelReadyResponse* response) override {
    response->set_ready(CheckModelReady(models_, request->name(), request->version()).ok());
    return FinishNow(rpc, absl::OkStatus());
  }

  ServerUnaryReactor* ModelMetadata(CallbackServerContext* rpc,
                                    const inference::ModelMetadataRequest* request,
                                    inference::ModelMetadataResponse* response) override {
    return FinishNow(rpc, Describe(models_, *request, *response));
  }

  ServerUnaryReactor* ModelConfig(CallbackServerContext* rpc,
                                  const inference::ModelConfigRequest* request,
                                  inference::ModelConfigResponse* response) override {
    return FinishNow(rpc, Describe(models_, *request, *response));
  }

  ServerUnaryReactor* RepositoryIndex(CallbackServerContext* rpc,
                                      const inference::RepositoryIndexRequest* request,
                                      inference::RepositoryIndexResponse* response) override {
    ListModels(models_, *request, *response);
    return FinishNow(rpc, absl::OkStatus());
  }

  ServerUnaryReactor* ModelInfer(CallbackServerContext* rpc,
                                 const inference::ModelInferRequest* request,
                                 inference::ModelInferResponse* response) override {
    // The message is from our own allocator, and gRPC has no more use for it.
    return StartUnaryCall<InferCall>(
        context_, *rpc, const_cast<inference::ModelInferRequest&>(*request), *response);
  }

  // In order, since Triton's client does not say which request an error belongs to.
  grpc::ServerBidiReactor<inference::ModelInferRequest, ModelStreamInferResponse>* ModelStreamInfer(
      CallbackServerContext* rpc) override {
    return StartCallStream<InferCall, inference::ModelInferRequest, ModelStreamInferResponse,
                           AnswerOrder::kAsAsked>(context_, GrantOf(context_.services, *rpc));
  }

 private:
  const RpcContext& context_;
  const embedding::ModelStore& models_;
  const Probes probes_;
  ArenaAllocator<inference::ModelInferRequest, inference::ModelInferResponse> infer_messages_;
};

}  // namespace

ServiceMaker InferenceService(Probes probes) {
  return [probes = std::move(probes)](const RpcContext& context) {
    return std::make_shared<Service>(context, probes);
  };
}

}  // namespace sidewarp::server::oip
