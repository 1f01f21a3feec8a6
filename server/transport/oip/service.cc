#include "server/transport/oip/service.h"

#include <memory>
#include <utility>

#include "inference.grpc.pb.h"
#include "server/transport/grpc/limited_service.h"
#include "server/transport/oip/infer_call.h"
#include "server/transport/oip/models.h"

namespace sidewarp::server::oip {
namespace {

absl::Status DescribeSelf(const inference::ServerMetadataRequest&,
                          inference::ServerMetadataResponse& response) {
  response.set_name("sidewarp");
  response.set_version(SIDEWARP_VERSION);
  response.add_extensions("model_configuration");
  response.add_extensions("parameters");
  return absl::OkStatus();
}

class Service final : public LimitedService<inference::GRPCInferenceService> {
 public:
  Service(const RpcContext& context, const Probes& probes) : LimitedService(context) {
    ServeServerState(probes);
    ServeModelState(context.services.models);
    ServeCall<inference::ModelInferRequest, inference::ModelInferResponse, InferCall>("ModelInfer");
    // In order, since Triton's client does not say which request an error belongs to.
    ServeCallStream<inference::ModelInferRequest, inference::ModelStreamInferResponse, InferCall,
                    AnswerOrder::kAsAsked>("ModelStreamInfer");
  }

 private:
  void ServeServerState(const Probes& probes) {
    ServeAtOnce<inference::ServerLiveRequest, inference::ServerLiveResponse>(
        "ServerLive", [live = probes.live](const auto&, auto& response) {
          response.set_live(live());
          return absl::OkStatus();
        });
    ServeAtOnce<inference::ServerReadyRequest, inference::ServerReadyResponse>(
        "ServerReady", [ready = probes.ready](const auto&, auto& response) {
          response.set_ready(ready());
          return absl::OkStatus();
        });
    ServeAtOnce<inference::ServerMetadataRequest, inference::ServerMetadataResponse>(
        "ServerMetadata", DescribeSelf);
  }

  void ServeModelState(const embedding::ModelStore& models) {
    ServeAtOnce<inference::ModelReadyRequest, inference::ModelReadyResponse>(
        "ModelReady", [&models](const auto& request, auto& response) {
          response.set_ready(CheckModelReady(models, request.name(), request.version()).ok());
          return absl::OkStatus();
        });
    const auto describe = [&models](const auto& request, auto& response) {
      return Describe(models, request, response);
    };
    ServeAtOnce<inference::ModelMetadataRequest, inference::ModelMetadataResponse>("ModelMetadata",
                                                                                   describe);
    ServeAtOnce<inference::ModelConfigRequest, inference::ModelConfigResponse>("ModelConfig",
                                                                               describe);
    ServeAtOnce<inference::RepositoryIndexRequest, inference::RepositoryIndexResponse>(
        "RepositoryIndex", [&models](const auto& request, auto& response) {
          ListModels(models, request, response);
          return absl::OkStatus();
        });
  }
};

}  // namespace

ServiceMaker InferenceService(Probes probes) {
  return [probes = std::move(probes)](const RpcContext& context) {
    return std::make_shared<Service>(context, probes);
  };
}

}  // namespace sidewarp::server::oip
