#include "server/transport/oip/requests.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <cstring>
#include <span>
#include <string>
#include <utility>

#include "absl/strings/str_join.h"
#include "server/base/errors.h"
#include "server/base/tensor.h"
#include "server/transport/oip/models.h"
#include "server/transport/oip/parameters.h"
#include "server/transport/oip/tensors.h"
#include "sidewarp/shape.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::server::oip {
namespace {

using inference::ModelInferRequest;
using Names = std::span<const std::string_view>;

// Inputs and parameters go by the names of the fields that they set.
struct Vocabulary {
  Names inputs, parameters, outputs;
};

constexpr std::string_view kAttentionInputs[] = {
    "q", "k", "v", "mask", "alibi_slopes", "sinks", "cu_seqlens_q", "cu_seqlens_k"};
constexpr std::string_view kAttentionParameters[] = {"layout",      "causal",       "q_offset",
                                                     "window_left", "window_right", "scale",
                                                     "softcap",     "round_mode"};
constexpr std::string_view kAttentionOutputs[] = {kOut, kLse};
constexpr std::string_view kLookupInputs[] = {"ids", "lengths", "offsets", "weights"};
constexpr std::string_view kLookupParameters[] = {
    "features", "feature_lines", "pooling", "padding_id", "on_bad_id", "out_dtype", "once"};
constexpr std::string_view kLookupOutputs[] = {kOut};

// Triton's clients send these of their own accord. There is one queue, and one answer to a request.
constexpr std::array<std::string_view, 2> kIgnoredParameters = {
    "priority", "triton_enable_empty_final_response"};

// The entry of `names`, which outlives the request.
absl::StatusOr<std::string_view> FindName(std::string_view kind, std::string_view name,
                                          Names names) {
  const auto found = std::ranges::find(names, name);
  if (found != names.end()) return *found;
  return Invalid("the model has no ", kind, " ", Quoted(name), "; it has ",
                 absl::StrJoin(names, ", "));
}

// Those that Triton defines ask for shared memory or class labels, and must not be passed over.
template <class Tensor>
absl::Status CheckHasNoParameters(const Tensor& tensor) {
  if (tensor.parameters().empty()) return absl::OkStatus();
  return Invalid(tensor.name(), " has the parameter ", Quoted(tensor.parameters().begin()->first),
                 "; tensors take none here, and their data travels in the messages");
}

absl::Status TakeInputs(ModelInferRequest& from, Names names, google::protobuf::Message& to) {
  const int raw_count = from.raw_input_contents_size();
  if (raw_count != 0 && raw_count != from.inputs_size()) {
    return Invalid("raw_input_contents has ", raw_count, " entries; it must have one for each of",
                   " the ", from.inputs_size(), " inputs");
  }
  const google::protobuf::Reflection& fields = *to.GetReflection();
  for (int i = 0; i < from.inputs_size(); ++i) {
    const ModelInferRequest::InferInputTensor& input = from.inputs(i);
    SW_ASSIGN_OR_RETURN(const std::string_view name, FindName("input", input.name(), names));
    SW_RETURN_IF_ERROR(CheckHasNoParameters(input));
    const google::protobuf::FieldDescriptor* field = to.GetDescriptor()->FindFieldByName(name);
    if (fields.HasField(to, field)) return Invalid("the input ", name, " is given twice");
    SW_RETURN_IF_ERROR(TakeInput(input,
                                 raw_count == 0 ? nullptr : from.mutable_raw_input_contents(i),
                                 *static_cast<v1::Tensor*>(fields.MutableMessage(&to, field))));
  }
  return absl::OkStatus();
}

absl::StatusOr<Time> DeadlineOf(const inference::InferParameter& timeout) {
  SW_ASSIGN_OR_RETURN(const int64_t micros, IntegerOf("timeout", timeout));
  if (micros < 0) return Invalid("parameter timeout is ", micros, "; it must be at least 0");
  return micros == 0 ? kNever : DeadlineAfter(Clock::now(), std::chrono::microseconds(micros));
}

absl::StatusOr<Asked> TranslateWith(const Vocabulary& vocabulary, ModelInferRequest& from,
                                    google::protobuf::Message& to) {
  Asked asked;
  for (const auto& [key, value] : from.parameters()) {
    if (key == "timeout") {
      SW_ASSIGN_OR_RETURN(asked.deadline, DeadlineOf(value));
    } else if (std::ranges::count(kIgnoredParameters, key) == 0) {
      SW_RETURN_IF_ERROR(FindName("parameter", key, vocabulary.parameters).status());
      SW_RETURN_IF_ERROR(SetOption(key, value, to));
    }
  }
  for (const ModelInferRequest::InferRequestedOutputTensor& output : from.outputs()) {
    SW_ASSIGN_OR_RETURN(const std::string_view name,
                        FindName("output", output.name(), vocabulary.outputs));
    SW_RETURN_IF_ERROR(CheckHasNoParameters(output));
    if (std::ranges::count(asked.outputs, name) > 0) {
      return Invalid("the output ", name, " is asked for twice");
    }
    asked.outputs.push_back(name);
  }
  if (asked.outputs.empty()) asked.outputs.push_back(kOut);
  SW_RETURN_IF_ERROR(TakeInputs(from, vocabulary.inputs, to));
  return asked;
}

// As the caller means it, so that a slip in naming them gets the lookup's own error.
int64_t FeatureCount(const v1::LookupRequest& request) {
  if (!request.features().empty()) return request.features_size();
  const std::string_view lines = request.feature_lines();
  return std::ranges::count(lines, '\n') + (lines.empty() || lines.ends_with('\n') ? 0 : 1);
}

// Ids of shape [features, batch, bag] stand for bags that all have the same length.
absl::Status FlattenBags(v1::LookupRequest& request) {
  const v1::Tensor& ids = request.ids();
  constexpr std::string_view kRule =
      "; without lengths or offsets it must be [features, batch, ids in a bag]";
  if (ids.shape_size() != 3) return Invalid("ids has ", ids.shape_size(), " axes", kRule);
  const Shape shape(ids.shape().begin(), ids.shape().end());
  const int64_t features = FeatureCount(request);
  if (shape[0] != features || shape[2] < 1) {
    return Invalid("ids has shape ", ShapeText(shape), kRule, ", with ", features,
                   " features and at least one id in a bag");
  }
  if (!request.once().empty()) return Invalid("once needs lengths or offsets");
  if (request.has_weights() && !std::ranges::equal(request.weights().shape(), shape)) {
    return Invalid("weights must have the shape of ids, ", ShapeText(shape));
  }
  // Data that belies its shape is left for the lookup to refuse. Nothing is made to its measure.
  if (ByteSize(static_cast<DType>(ids.dtype()), shape) != ids.data().size()) {
    return absl::OkStatus();
  }
  SW_RETURN_IF_ERROR(
      CheckType("ids", static_cast<DType>(ids.dtype()), {DType::kInt32, DType::kInt64}));

  const int64_t bags = shape[0] * shape[1];
  const auto set_one_axis = [](v1::Tensor& tensor, int64_t extent) {
    tensor.clear_shape();
    tensor.add_shape(extent);
  };
  set_one_axis(*request.mutable_ids(), bags * shape[2]);
  if (request.has_weights()) set_one_axis(*request.mutable_weights(), bags * shape[2]);
  const auto length = static_cast<int32_t>(shape[2]);
  std::string lengths(bags * sizeof length, '\0');
  for (size_t at = 0; at < lengths.size(); at += sizeof length) {
    std::memcpy(&lengths[at], &length, sizeof length);
  }
  request.mutable_lengths()->set_dtype(v1::DATA_TYPE_INT32);
  request.mutable_lengths()->set_data(absl::Cord(std::move(lengths)));
  set_one_axis(*request.mutable_lengths(), bags);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Asked> Translate(ModelInferRequest& from, v1::AttentionRequest& to) {
  SW_RETURN_IF_ERROR(CheckAttentionVersion(from.model_version()));
  SW_ASSIGN_OR_RETURN(
      Asked asked,
      TranslateWith({kAttentionInputs, kAttentionParameters, kAttentionOutputs}, from, to));
  to.set_return_lse(std::ranges::count(asked.outputs, kLse) > 0);
  return asked;
}

absl::StatusOr<Asked> Translate(ModelInferRequest& from, const embedding::ModelStore& models,
                                v1::LookupRequest& to) {
  SW_ASSIGN_OR_RETURN(const auto model,
                      FindEmbeddingModel(models, from.model_name(), from.model_version()));
  SW_ASSIGN_OR_RETURN(Asked asked,
                      TranslateWith({kLookupInputs, kLookupParameters, kLookupOutputs}, from, to));
  to.set_model(model->name);
  // Otherwise the lookup takes the newest, so that a load in between does not fail it.
  if (!from.model_version().empty()) to.set_model_version(model->version);
  if (to.features().empty() && to.feature_lines().empty()) {
    for (const embedding::Table& table : model->tables) to.add_features(table.spec.name);
  }
  if (to.has_ids() && !to.has_lengths() && !to.has_offsets()) SW_RETURN_IF_ERROR(FlattenBags(to));
  return asked;
}

}  // namespace sidewarp::server::oip
