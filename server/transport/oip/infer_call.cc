#include "server/transport/oip/infer_call.h"

#include <algorithm>
#include <utility>

#include "server/base/errors.h"
#include "server/transport/oip/models.h"
#include "server/transport/oip/tensors.h"
#include "sidewarp/arena_message.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::server::oip {
namespace {

// A stream keeps these for each of its calls, and no budget counts them.
constexpr size_t kMaxEchoedBytes = 4096;

// An entry takes many times the memory of its comma.
constexpr size_t kMaxListEntries = size_t{1} << 16;

// Before a parameter's list is split.
absl::Status CheckMayTranslate(const inference::ModelInferRequest& request, const Origin& origin,
                               const Limits& limits) {
  if (origin.grant != nullptr) SW_RETURN_IF_ERROR(origin.grant->Check(Role::kCompute));
  const size_t most = std::min(limits.features, kMaxListEntries);
  for (const auto& [key, value] : request.parameters()) {
    if (std::cmp_less(std::ranges::count(value.string_param(), ','), most)) continue;
    return Invalid("parameter ", Quoted(key), " has too many entries; the most is ", most,
                   most < kMaxListEntries ? " (--max-features)" : "");
  }
  return absl::OkStatus();
}

}  // namespace

bool InferCall::is_attention() const { return model_ == kAttentionModel; }

void InferCall::Admit(inference::ModelInferRequest& request, const Origin& origin, Time deadline) {
  arrived_ = Clock::now();
  model_ = request.model_name().substr(0, kMaxEchoedBytes);
  if (request.id().size() > kMaxEchoedBytes) {
    asked_ = Invalid("id has ", request.id().size(), " bytes; the most is ", kMaxEchoedBytes);
    return;
  }
  request_id_ = request.id();
  if (absl::Status allowed = CheckMayTranslate(request, origin, services_.limits); !allowed.ok()) {
    asked_ = std::move(allowed);
  } else if (is_attention()) {
    ArenaMessage<v1::AttentionRequest> ours;
    AdmitTranslated(Translate(request, *ours), *ours, origin, deadline);
  } else {
    ArenaMessage<v1::LookupRequest> ours;
    AdmitTranslated(Translate(request, services_.models, *ours), *ours, origin, deadline);
  }
}

template <class Request>
void InferCall::AdmitTranslated(absl::StatusOr<Asked> asked, const Request& request,
                                const Origin& origin, Time deadline) {
  asked_ = std::move(asked);
  if (asked_.ok()) PendingCall::Admit(request, origin, std::min(deadline, asked_->deadline));
}

absl::Status InferCall::Reply(inference::ModelInferResponse& response) {
  response.set_id(request_id_);
  if (!asked_.ok()) {
    services_.metrics.RecordCall(is_attention() ? attention::kOp : embedding::kLookupOp,
                                 Metrics::kNoDevice, asked_.status().code(),
                                 Clock::now() - arrived_);
    return asked_.status();
  }
  response.set_model_name(model_);
  return is_attention() ? ReplyToAttention(response) : ReplyToLookup(response);
}

void InferCall::Reply(inference::ModelStreamInferResponse& response) {
  inference::ModelInferResponse& answer = *response.mutable_infer_response();
  if (const absl::Status status = Reply(answer); !status.ok()) {
    response.set_error_message(
        absl::StrCat(absl::StatusCodeToString(status.code()), ": ", status.message()));
  }
  (*answer.mutable_parameters())["triton_final_response"].set_bool_param(true);
}

absl::Status InferCall::ReplyToAttention(inference::ModelInferResponse& response) {
  ArenaMessage<v1::AttentionResponse> ours;
  SW_RETURN_IF_ERROR(PendingCall::Reply(*ours));
  response.set_model_version(kAttentionVersion);
  for (const std::string_view name : asked_->outputs) {
    AddResult(name, name == kOut ? ours->out() : ours->lse(), response);
  }
  return absl::OkStatus();
}

absl::Status InferCall::ReplyToLookup(inference::ModelInferResponse& response) {
  ArenaMessage<v1::LookupResponse> ours;
  SW_RETURN_IF_ERROR(PendingCall::Reply(*ours));
  response.set_model_version(absl::StrCat(ours->model_version()));
  for (const auto& [name, count] : {std::pair("skipped_ids", ours->skipped_ids()),
                                    std::pair("unknown_ids", ours->unknown_ids())}) {
    if (count > 0) (*response.mutable_parameters())[name].set_int64_param(count);
  }
  AddResult(kOut, ours->out(), response);
  return absl::OkStatus();
}

void InferCall::AddResult(std::string_view name, const v1::Tensor& result,
                          inference::ModelInferResponse& response) {
  AddOutput(name, result, response);
  // Its room stays taken until the copy has been sent, or slow readers would escape the limit on
  // memory. A unary call's arena lasts that long, and on a stream this object does.
  if (google::protobuf::Arena* arena = response.GetArena()) {
    (void)google::protobuf::Arena::Create<absl::Cord>(arena, result.data());
  } else {
    results_.Append(result.data());
  }
}

}  // namespace sidewarp::server::oip
