#include "client/cpp/ops.h"

#include <algorithm>
#include <string>

#include "absl/hash/hash.h"
#include "absl/strings/cord.h"
#include "client/cpp/bags_codec.h"
#include "client/cpp/codec.h"
#include "sidewarp/status_macros.h"
#include "sidewarp/v1/call.pb.h"

namespace sidewarp::internal {

absl::Status StatusOf(const v1::Error& error) {
  const auto code = static_cast<absl::StatusCode>(error.code());
  return {code == absl::StatusCode::kOk ? absl::StatusCode::kUnknown : code, error.message()};
}

void Call::Encode(uint64_t id, v1::CallRequest& message) const {
  message.set_id(id);
  message.set_timeout_nanos(
      deadline_ == kNever ? 0 : std::max<int64_t>(TimeLeft(deadline_).count(), 1));
  EncodeKind(message);
}

absl::Status Call::Decode(const v1::CallResponse& message) {
  return message.has_error() ? StatusOf(message.error()) : DecodeKind(message);
}

AttentionCall::AttentionCall(const Request& request)
    : AttentionCall(request, request.v.shape().empty() ? 0 : request.v.shape().back()) {}

AttentionCall::AttentionCall(const Request& request, int64_t value_dim) : request_(request) {
  AddInput("q", request.q);
  AddInput("k", request.k);
  AddInput("v", request.v);
  AddInput("mask", request.mask);
  AddInput("alibi_slopes", request.alibi_slopes);
  AddInput("sinks", request.sinks);
  AddInput("cu_seqlens_q", request.cu_seqlens_q);
  AddInput("cu_seqlens_k", request.cu_seqlens_k);
  if (!request.q.has_value()) return;

  // Shapes that make no sense get no room. The server says what is wrong with them.
  size_t out_size = 0;
  size_t lse_size = 0;
  if (Shape shape = request.q.shape(); !shape.empty()) {
    const DType dtype = request.q.dtype();
    shape.back() = value_dim;
    out_size = ByteSize(dtype == DType::kFloat8E4M3 ? DType::kBFloat16 : dtype, shape).value_or(0);
    shape.pop_back();
    lse_size = ByteSize(DType::kFloat32, shape).value_or(0);
  }
  AddOutput("out", request.out, out_size);
  if (request.return_lse || request.lse.has_value()) AddOutput("lse", request.lse, lse_size);
}

void AttentionCall::EncodeKind(v1::CallRequest& message) const {
  EncodeAttention(*message.mutable_attention());
}

absl::Status AttentionCall::DecodeKind(const v1::CallResponse& message) {
  return DecodeAttention(message.attention());
}

void AttentionCall::EncodeAttention(v1::AttentionRequest& to) const {
  const Request& from = request_;
  to.Clear();
  const auto input = [&](const Tensor& tensor, v1::Tensor* (v1::AttentionRequest::*field)()) {
    if (tensor.has_value()) EncodeInput(OperandOf(tensor), (to.*field)());
  };
  input(from.q, &v1::AttentionRequest::mutable_q);
  input(from.k, &v1::AttentionRequest::mutable_k);
  input(from.v, &v1::AttentionRequest::mutable_v);
  input(from.mask, &v1::AttentionRequest::mutable_mask);
  input(from.alibi_slopes, &v1::AttentionRequest::mutable_alibi_slopes);
  input(from.sinks, &v1::AttentionRequest::mutable_sinks);
  input(from.cu_seqlens_q, &v1::AttentionRequest::mutable_cu_seqlens_q);
  input(from.cu_seqlens_k, &v1::AttentionRequest::mutable_cu_seqlens_k);
  to.set_layout(static_cast<v1::Layout>(from.layout));
  to.set_causal(from.causal);
  if (from.q_offset) to.set_q_offset(*from.q_offset);
  if (from.window.left) to.set_window_left(*from.window.left);
  if (from.window.right) to.set_window_right(*from.window.right);
  if (from.scale) to.set_scale(*from.scale);
  to.set_softcap(from.softcap);
  if (from.q_descale) to.set_q_descale(*from.q_descale);
  if (from.k_descale) to.set_k_descale(*from.k_descale);
  if (from.v_descale) to.set_v_descale(*from.v_descale);
  to.set_round_mode(static_cast<v1::RoundMode>(from.round_mode));
  to.set_return_timing(from.return_timing);
  if (!from.q.has_value()) return;
  if (const auto& out = OperandOf(from.out).placement) {
    EncodePlacement(*out, *to.mutable_out_placement());
  }
  if (from.return_lse || from.lse.has_value()) {
    to.set_return_lse(true);
    if (const auto& lse = OperandOf(from.lse).placement) {
      EncodePlacement(*lse, *to.mutable_lse_placement());
    }
  }
}

absl::Status AttentionCall::DecodeAttention(const v1::AttentionResponse& response) {
  if (!outputs().empty()) {
    SW_RETURN_IF_ERROR(DecodeOutput(response.out(), outputs()[0], result().out));
  }
  if (outputs().size() > 1) {
    SW_RETURN_IF_ERROR(DecodeOutput(response.lse(), outputs()[1], result().lse));
  }
  if (response.has_timing()) result().timing = DecodeTiming(response.timing());
  return absl::OkStatus();
}

int64_t WidthMemo::Recall(size_t key) const {
  const MutexLock lock(mutex_);
  const auto found = widths_.find(key);
  return found == widths_.end() ? 0 : found->second;
}

void WidthMemo::Remember(size_t key, int64_t width) {
  constexpr size_t kCapacity = 4096;
  const MutexLock lock(mutex_);
  if (widths_.size() >= kCapacity) widths_.clear();
  widths_[key] = width;
}

LookupCall::LookupCall(const Request& request, WidthMemo& widths)
    : request_(request),
      widths_(widths),
      out_dtype_(request.out_dtype.value_or(request.out.has_value() ? request.out.dtype()
                                                                    : DType::kFloat32)) {
  AddInput("ids", request.ids);
  AddInput("lengths", request.lengths);
  AddInput("offsets", request.offsets);
  AddInput("weights", request.weights);
  AddOutput("out", request.out, request.out.has_value() ? 0 : GuessResultSize());
}

size_t LookupCall::GuessResultSize() {
  constexpr size_t kBlindGuess = size_t{64} << 10;
  const bool pooled = request_.pooling.empty() || request_.pooling[0] != Pooling::kNone;
  width_key_ = absl::HashOf(request_.model, request_.features, pooled);
  guessed_width_ = widths_.Recall(width_key_);
  if (guessed_width_ == 0) ExpectToSendAgain();
  const bool has_lengths = request_.lengths.has_value();
  const Shape& shape = (has_lengths ? request_.lengths : request_.offsets).shape();
  if (guessed_width_ == 0 || shape.size() != 1 || request_.features.empty()) return kBlindGuess;
  const int64_t once = std::ssize(request_.once);
  const int64_t batched = std::ssize(request_.features) - once;
  const int64_t batch = batched < 1 ? 1 : (shape[0] - (has_lengths ? 0 : 1) - once) / batched;
  const int64_t rows = pooled || request_.ids.shape().empty() ? batch : request_.ids.shape()[0];
  return ByteSize(out_dtype_, Shape{rows, guessed_width_}).value_or(kBlindGuess);
}

void LookupCall::EncodeKind(v1::CallRequest& message) const {
  const Request& from = request_;
  v1::LookupRequest& to = *message.mutable_lookup();
  to.Clear();
  EncodeBags(from, to, [this](const Tensor& tensor) -> auto& { return OperandOf(tensor); });
  to.set_out_dtype(static_cast<v1::DataType>(out_dtype_));
  to.set_keep_ids(from.keep_ids);
  to.set_model_version(from.model_version);
  if (const Operand& out = OperandOf(from.out); out.placement) {
    EncodePlacement(*out.placement, *to.mutable_out_placement());
  } else {
    to.set_max_reply_bytes(out.size);
  }
}

absl::Status LookupCall::DecodeKind(const v1::CallResponse& message) {
  const v1::LookupResponse& response = message.lookup();
  Operand& out = outputs()[0];
  if (response.out().shape_size() != 2) return MalformedAnswer();
  if (const int64_t width = response.out().shape(1);
      !request_.out.has_value() && width != guessed_width_) {
    widths_.Remember(width_key_, width);
  }
  if (response.needs_room()) {
    SW_ASSIGN_OR_RETURN(const Description needed, Describe(response.out(), out));
    if (needed.size <= out.size) return MalformedAnswer();
    out.size = needed.size;
    SendAgainWhenFinished();
    return absl::OkStatus();
  }
  SW_RETURN_IF_ERROR(DecodeOutput(response.out(), out, result().out));
  result().skipped_ids = response.skipped_ids();
  result().unknown_ids = response.unknown_ids();
  result().superseded = response.superseded();
  result().kept_ids = response.kept_ids();
  result().model_version = response.model_version();
  if (response.has_timing()) result().timing = DecodeTiming(response.timing());
  return absl::OkStatus();
}

void PingCall::EncodeKind(v1::CallRequest& message) const {
  v1::PingRequest& to = *message.mutable_ping();
  to.Clear();
  if (request_.request_bytes > 0) {
    to.set_payload(absl::Cord(std::string(request_.request_bytes, '\0')));
  }
  to.set_reply_bytes(request_.reply_bytes);
}

absl::Status PingCall::DecodeKind(const v1::CallResponse& message) {
  if (!message.has_ping()) return MalformedAnswer();
  result().reply_bytes = message.ping().payload().size();
  return absl::OkStatus();
}

}  // namespace sidewarp::internal
