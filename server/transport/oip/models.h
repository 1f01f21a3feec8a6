// The models that the protocol's clients see: attention, and each embedding model.
#ifndef SIDEWARP_SERVER_TRANSPORT_OIP_MODELS_H_
#define SIDEWARP_SERVER_TRANSPORT_OIP_MODELS_H_

#include <memory>
#include <string_view>

#include "absl/status/statusor.h"
#include "inference.pb.h"
#include "server/embedding/model_store.h"

namespace sidewarp::server::oip {

inline constexpr std::string_view kAttentionModel = "attention";
inline constexpr std::string_view kAttentionVersion = "1";

// An empty `version`, here and below, is the one that is being served.
absl::Status CheckAttentionVersion(std::string_view version);

// The name may have "embedding:" before it, which is how to reach a model called "attention".
absl::StatusOr<std::shared_ptr<const embedding::Model>> FindEmbeddingModel(
    const embedding::ModelStore& models, std::string_view name, std::string_view version);

// OK if calls to the model can succeed.
absl::Status CheckModelReady(const embedding::ModelStore& models, std::string_view name,
                             std::string_view version);

absl::Status Describe(const embedding::ModelStore& models,
                      const inference::ModelMetadataRequest& request,
                      inference::ModelMetadataResponse& response);
absl::Status Describe(const embedding::ModelStore& models,
                      const inference::ModelConfigRequest& request,
                      inference::ModelConfigResponse& response);
void ListModels(const embedding::ModelStore& models,
                const inference::RepositoryIndexRequest& request,
                inference::RepositoryIndexResponse& response);

}  // namespace sidewarp::server::oip

#endif  // SIDEWARP_SERVER_TRANSPORT_OIP_MODELS_H_
