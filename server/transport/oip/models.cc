#include "server/transport/oip/models.h"

#include <string>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "server/base/errors.h"
#include "server/transport/oip/tensors.h"
#include "sidewarp/shape.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::server::oip {
namespace {

constexpr std::string_view kEmbeddingPrefix = "embedding:";
constexpr std::string_view kPlatform = "sidewarp";
constexpr int64_t kAny = -1;

struct Port {
  std::string_view name;
  v1::DataType dtype;
  Shape shape;
};

// The plainest call to a model. Optional inputs and outputs are left out, because perf_analyzer
// makes up every input that is listed, optional or not, and asks for every output.
struct Signature {
  std::vector<std::string> versions;
  std::vector<Port> inputs;
  Port output;
};

absl::StatusOr<Signature> SignatureOf(const embedding::ModelStore& models, std::string_view name,
                                      std::string_view version) {
  if (name == kAttentionModel) {
    SW_RETURN_IF_ERROR(CheckAttentionVersion(version));
    const auto port = [](std::string_view tensor) {
      return Port{tensor, v1::DATA_TYPE_FLOAT16, Shape(4, kAny)};
    };
    return Signature{
        {std::string(kAttentionVersion)}, {port("q"), port("k"), port("v")}, port("out")};
  }
  SW_ASSIGN_OR_RETURN(const auto model, FindEmbeddingModel(models, name, version));
  int64_t width = 0;
  for (const embedding::Table& table : model->tables) width += table.spec.dim;
  Signature signature = {
      .inputs = {{"ids", v1::DATA_TYPE_INT64, {std::ssize(model->tables), kAny, kAny}}},
      .output = {"out", v1::DATA_TYPE_FLOAT32, {kAny, width}}};
  SW_ASSIGN_OR_RETURN(const embedding::Versions versions, models.FindVersions(model->name));
  for (const auto& held : {versions.serving, versions.previous}) {
    if (held != nullptr) signature.versions.push_back(absl::StrCat(held->version));
  }
  return signature;
}

}  // namespace

absl::Status CheckAttentionVersion(std::string_view version) {
  if (version.empty() || version == kAttentionVersion) return absl::OkStatus();
  return absl::NotFoundError(absl::StrCat("the model's version is ", Quoted(version),
                                          "; attention has only version ", kAttentionVersion));
}

absl::StatusOr<std::shared_ptr<const embedding::Model>> FindEmbeddingModel(
    const embedding::ModelStore& models, std::string_view name, std::string_view version) {
  int64_t number = 0;
  if (!version.empty() && (!absl::SimpleAtoi(version, &number) || number < 1)) {
    return Invalid("the model's version is ", Quoted(version),
                   "; it must be empty, or a number from 1");
  }
  bool superseded = false;
  return models.Find(absl::StripPrefix(name, kEmbeddingPrefix), number, &superseded);
}

absl::Status CheckModelReady(const embedding::ModelStore& models, std::string_view name,
                             std::string_view version) {
  if (name == kAttentionModel) {
    SW_RETURN_IF_ERROR(CheckAttentionVersion(version));
    return models.pool()
        .Choose([](const PoolMember&) { return absl::OkStatus(); },
                [](const PoolMember&) { return int64_t{0}; })
        .status();
  }
  SW_ASSIGN_OR_RETURN(const auto model, FindEmbeddingModel(models, name, version));
  return model->member->executor->failure();
}

absl::Status Describe(const embedding::ModelStore& models,
                      const inference::ModelMetadataRequest& request,
                      inference::ModelMetadataResponse& response) {
  SW_ASSIGN_OR_RETURN(const Signature signature,
                      SignatureOf(models, request.name(), request.version()));
  const auto fill = [](const Port& port, inference::ModelMetadataResponse::TensorMetadata& tensor) {
    tensor.set_name(port.name);
    tensor.set_datatype(ElementTypeOf(port.dtype).name);
    tensor.mutable_shape()->Assign(port.shape.begin(), port.shape.end());
  };
  response.set_name(request.name());
  response.set_platform(kPlatform);
  response.mutable_versions()->Assign(signature.versions.begin(), signature.versions.end());
  for (const Port& input : signature.inputs) fill(input, *response.add_inputs());
  fill(signature.output, *response.add_outputs());
  return absl::OkStatus();
}

absl::Status Describe(const embedding::ModelStore& models,
                      const inference::ModelConfigRequest& request,
                      inference::ModelConfigResponse& response) {
  SW_ASSIGN_OR_RETURN(const Signature signature,
                      SignatureOf(models, request.name(), request.version()));
  const auto fill = [](const Port& port, auto& tensor) {
    tensor.set_name(port.name);
    tensor.set_data_type(ElementTypeOf(port.dtype).in_config);
    tensor.mutable_dims()->Assign(port.shape.begin(), port.shape.end());
  };
  inference::ModelConfig& config = *response.mutable_config();
  config.set_name(request.name());
  config.set_platform(kPlatform);
  for (const Port& input : signature.inputs) fill(input, *config.add_input());
  fill(signature.output, *config.add_output());
  return absl::OkStatus();
}

void ListModels(const embedding::ModelStore& models,
                const inference::RepositoryIndexRequest& request,
                inference::RepositoryIndexResponse& response) {
  const auto add = [&](std::string_view name, std::string_view version) {
    const absl::Status readiness = CheckModelReady(models, name, /*version=*/"");
    if (request.ready() && !readiness.ok()) return;
    inference::RepositoryIndexResponse::ModelIndex& entry = *response.add_models();
    entry.set_name(name);
    entry.set_version(version);
    entry.set_state(readiness.ok() ? "READY" : "UNAVAILABLE");
    entry.set_reason(readiness.message());
  };
  add(kAttentionModel, kAttentionVersion);
  for (const embedding::Versions& versions : models.List()) {
    const std::string& name = versions.serving->name;
    const bool needs_prefix = name == kAttentionModel || name.starts_with(kEmbeddingPrefix);
    add(absl::StrCat(needs_prefix ? kEmbeddingPrefix : "", name),
        absl::StrCat(versions.serving->version));
  }
}

}  // namespace sidewarp::server::oip
