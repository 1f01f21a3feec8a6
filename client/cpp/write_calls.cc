#include "client/cpp/write_calls.h"

#include <sys/random.h>

#include <string>

#include "absl/log/check.h"
#include "absl/strings/cord.h"
#include "client/cpp/bags_codec.h"
#include "client/cpp/codec.h"
#include "sidewarp/v1/call.pb.h"

namespace sidewarp {
namespace {

constexpr std::string_view kTokenPayload = "sidewarp.v1/token";

}  // namespace

// From the system each time, since a generator of ours would repeat itself after a fork.
WriteToken NewWriteToken() {
  WriteToken token;
  PCHECK(getrandom(token.data(), token.size(), 0) == std::ssize(token));
  return token;
}

std::optional<WriteToken> TokenToRetry(const absl::Status& failure) {
  const std::optional<absl::Cord> bytes = failure.GetPayload(kTokenPayload);
  if (!bytes) return std::nullopt;
  WriteToken token{};
  std::string(*bytes).copy(token.data(), token.size());
  return token;
}

namespace internal {

absl::Status WithToken(absl::Status failure, const WriteToken& token) {
  failure.SetPayload(kTokenPayload, absl::Cord(std::string_view(token.data(), token.size())));
  return failure;
}

bool WriteCall::Conclude(const absl::Status& status) {
  if (status.ok() || TokenToRetry(status)) return true;
  Finish(WithToken(status, token_));
  return false;
}

template <class Response>
void WriteCall::DecodeWrite(const Response& response) {
  result().model_version = response.model_version();
  result().repeated = response.repeated();
  if (response.has_timing()) result().timing = DecodeTiming(response.timing());
}

UpsertCall::UpsertCall(const Request& request) : WriteCall(request.token), request_(request) {
  AddInput("ids", request.ids);
  AddInput("rows", request.rows);
}

void UpsertCall::EncodeKind(v1::CallRequest& message) const {
  const Request& from = request_;
  v1::UpsertRequest& to = *message.mutable_upsert();
  to.Clear();
  to.set_model(from.model);
  to.set_table(from.table);
  if (from.ids.has_value()) EncodeInput(OperandOf(from.ids), to.mutable_ids());
  if (from.rows.has_value()) EncodeInput(OperandOf(from.rows), to.mutable_rows());
  to.set_token(token());
  to.set_model_version(from.model_version);
  to.set_return_timing(from.return_timing);
}

absl::Status UpsertCall::DecodeKind(const v1::CallResponse& message) {
  if (!message.has_upsert()) return MalformedAnswer();
  DecodeWrite(message.upsert());
  result().new_keys = message.upsert().new_keys();
  return absl::OkStatus();
}

UpdateCall::UpdateCall(const Request& request) : WriteCall(request.token), request_(request) {
  AddInput("ids", request.ids);
  AddInput("lengths", request.lengths);
  AddInput("offsets", request.offsets);
  AddInput("weights", request.weights);
  AddInput("grads", request.grads);
}

void UpdateCall::EncodeKind(v1::CallRequest& message) const {
  const Request& from = request_;
  v1::UpdateRequest& to = *message.mutable_update();
  to.Clear();
  EncodeBags(from, to, [this](const Tensor& tensor) -> auto& { return OperandOf(tensor); });
  to.set_kept_ids(from.kept_ids);
  if (from.grads.has_value()) EncodeInput(OperandOf(from.grads), to.mutable_grads());
  to.set_optimizer(static_cast<v1::Optimizer>(from.optimizer));
  to.set_lr(from.lr);
  if (from.eps) to.set_eps(*from.eps);
  to.set_seed(from.seed);
  to.set_token(token());
  to.set_model_version(from.model_version);
}

absl::Status UpdateCall::DecodeKind(const v1::CallResponse& message) {
  if (!message.has_update()) return MalformedAnswer();
  DecodeWrite(message.update());
  result().skipped_ids = message.update().skipped_ids();
  result().unknown_ids = message.update().unknown_ids();
  return absl::OkStatus();
}

}  // namespace internal
}  // namespace sidewarp
