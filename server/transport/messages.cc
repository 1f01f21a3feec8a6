#include "server/transport/messages.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "kernels/kernel.h"
#include "server/base/errors.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::server {
namespace {

static_assert(static_cast<int>(DType::kFloat32) == v1::DATA_TYPE_FLOAT32 &&
              static_cast<int>(DType::kUint8) == v1::DataType_MAX);
static_assert(static_cast<int>(RoundMode::kTowardZero) == v1::RoundMode_MAX);
static_assert(static_cast<int>(embedding::Pooling::kCount) == v1::Pooling_MAX);
static_assert(static_cast<int>(kernels::Optimizer::kSgd) == v1::Optimizer_MAX);
static_assert(static_cast<int>(attention::Layout::kBhsd) == v1::Layout_MAX);

constexpr int kMaxRank = 8;

// A newer client may send a value that this server does not know.
template <class Ours>
absl::Status DecodeEnum(std::string_view field, int value, int largest, Ours& ours) {
  if (value < 0 || value > largest) {
    return Invalid(field, " is ", value, "; this server knows the values 0 to ", largest);
  }
  ours = static_cast<Ours>(value);
  return absl::OkStatus();
}

template <class T>
std::optional<T> If(bool present, T value) {
  return present ? std::optional(value) : std::nullopt;
}

absl::StatusOr<BufferRange> Resolve(const v1::Placement& placement, const Origin& origin) {
  if (placement.offset() % kernels::kTensorAlignment != 0) {
    return Invalid("offset is ", placement.offset(), "; it must be a multiple of ",
                   kernels::kTensorAlignment);
  }
  if (placement.buffer() == 0) {
    if (origin.lane == nullptr) return Invalid("buffer is 0, which has a meaning only on a lane");
    return RangeOf(origin.lane, placement.offset(), placement.size());
  }
  SW_ASSIGN_OR_RETURN(std::shared_ptr<Buffer> buffer, origin.buffers.Find(placement.buffer()));
  return RangeOf(std::move(buffer), placement.offset(), placement.size());
}

absl::Status DecodeTensor(std::string_view field, bool present, const v1::Tensor& message,
                          const Origin& origin, Tensor& tensor) {
  if (!present) return Invalid(field, " is missing; it is required");
  if (message.shape_size() > kMaxRank) {
    return Invalid(field, " has ", message.shape_size(), " axes; the most is ", kMaxRank);
  }
  tensor.field = field;
  SW_ASSIGN_OR_RETURN(tensor.dtype, DecodeType(field, message.dtype()));
  tensor.shape.assign(message.shape().begin(), message.shape().end());
  const std::optional<size_t> size = ByteSize(tensor.dtype, tensor.shape);
  if (!size) {
    return Invalid(field, " has shape ", ShapeText(tensor.shape),
                   "; extents must be at least 0 and come to at most 2^48 bytes");
  }
  if (message.has_placement()) {
    if (!message.data().empty()) return Invalid(field, " has data and a placement; give one");
    absl::StatusOr<BufferRange> range = Resolve(message.placement(), origin);
    if (!range.ok()) return InContext(absl::StrCat(field, ".placement"), range.status());
    range->buffer->WillRead(range->offset, range->size);
    tensor.bytes = *std::move(range);
  } else {
    tensor.bytes = message.data();
  }
  if (SizeOf(tensor.bytes) == *size) return absl::OkStatus();
  return Invalid(field, " has ", SizeOf(tensor.bytes), " bytes of data; ", NameOf(tensor.dtype),
                 " of shape ", ShapeText(tensor.shape), " takes ", *size);
}

absl::Status DecodeTensor(std::string_view field, bool present, const v1::Tensor& message,
                          const Origin& origin, std::optional<Tensor>& tensor) {
  return present ? DecodeTensor(field, true, message, origin, tensor.emplace()) : absl::OkStatus();
}

absl::Status DecodeDestination(std::string_view field, bool placed, const v1::Placement& placement,
                               const Origin& origin, Destination& destination) {
  destination.max_reply_bytes = origin.max_reply_bytes;
  if (!placed) return absl::OkStatus();
  absl::StatusOr<BufferRange> range = Resolve(placement, origin);
  if (!range.ok()) return InContext(field, range.status());
  destination.range = *std::move(range);
  return absl::OkStatus();
}

template <class Message>
absl::Status DecodeFeatures(const Message& message, embedding::BagsRequest& request) {
  request.features.assign(message.features().begin(), message.features().end());
  std::string_view lines = message.feature_lines();
  if (lines.empty()) return absl::OkStatus();
  if (!request.features.empty()) {
    return Invalid("both features and feature_lines are given; give one");
  }
  if (lines.back() != '\n') return Invalid("feature_lines does not end with a newline; it must");
  while (!lines.empty()) {
    request.features.push_back(lines.substr(0, lines.find('\n')));
    lines.remove_prefix(request.features.back().size() + 1);
  }
  return absl::OkStatus();
}

void EncodeTensor(Tensor& tensor, v1::Tensor& message) {
  message.set_dtype(static_cast<v1::DataType>(tensor.dtype));
  message.mutable_shape()->Assign(tensor.shape.begin(), tensor.shape.end());
  if (const auto* data = std::get_if<absl::Cord>(&tensor.bytes)) message.set_data(*data);
}

}  // namespace

absl::StatusOr<DType> DecodeType(std::string_view field, v1::DataType dtype) {
  if (IsDType(dtype)) return static_cast<DType>(dtype);
  return Invalid(field, " has type ", static_cast<int>(dtype),
                 "; this server knows the types 1 to ", static_cast<int>(v1::DataType_MAX));
}

absl::StatusOr<kv::CacheId> DecodeCacheId(std::string_view field, std::string_view bytes) {
  kv::CacheId id;
  if (bytes.size() != sizeof id) {
    return Invalid(field, " has ", bytes.size(), " bytes; a cache's id has ", sizeof id);
  }
  std::memcpy(id.data(), bytes.data(), sizeof id);
  return id;
}

// These keep a field's name, its presence and its two ends from being written out four times.
#define SW_DECODE_TENSOR(field) \
  SW_RETURN_IF_ERROR(           \
      DecodeTensor(#field, message.has_##field(), message.field(), origin, request.field))
#define SW_DECODE_OPTIONAL(field) request.field = If(message.has_##field(), message.field())

namespace {

absl::Status DecodeAttention(const v1::AttentionRequest& message, const Origin& origin, bool with_q,
                             bool with_k_and_v, attention::Request& request) {
  if (with_q) SW_DECODE_TENSOR(q);
  if (with_k_and_v) {
    SW_DECODE_TENSOR(k);
    SW_DECODE_TENSOR(v);
  }
  SW_DECODE_TENSOR(mask);
  SW_DECODE_TENSOR(alibi_slopes);
  SW_DECODE_TENSOR(sinks);
  SW_DECODE_TENSOR(cu_seqlens_q);
  SW_DECODE_TENSOR(cu_seqlens_k);
  SW_DECODE_OPTIONAL(q_offset);
  SW_DECODE_OPTIONAL(window_left);
  SW_DECODE_OPTIONAL(window_right);
  SW_DECODE_OPTIONAL(scale);
  SW_DECODE_OPTIONAL(q_descale);
  SW_DECODE_OPTIONAL(k_descale);
  SW_DECODE_OPTIONAL(v_descale);
  request.causal = message.causal();
  request.softcap = message.softcap();
  SW_RETURN_IF_ERROR(DecodeEnum("layout", message.layout(), v1::Layout_MAX, request.layout));
  SW_RETURN_IF_ERROR(
      DecodeEnum("round_mode", message.round_mode(), v1::RoundMode_MAX, request.round_mode));
  if (message.return_lse()) {
    SW_RETURN_IF_ERROR(DecodeDestination("lse_placement", message.has_lse_placement(),
                                         message.lse_placement(), origin, request.lse.emplace()));
  } else if (message.has_lse_placement()) {
    return Invalid("lse_placement is given without return_lse; give both or neither");
  }
  return DecodeDestination("out_placement", message.has_out_placement(), message.out_placement(),
                           origin, request.out);
}

// Of a lookup or an update.
template <class Message>
absl::Status DecodeBags(const Message& message, const Origin& origin,
                        embedding::BagsRequest& request) {
  SW_RETURN_IF_ERROR(DecodeFeatures(message, request));
  request.once = {message.once().data(), static_cast<size_t>(message.once_size())};
  SW_DECODE_TENSOR(ids);
  SW_DECODE_TENSOR(lengths);
  SW_DECODE_TENSOR(offsets);
  SW_DECODE_TENSOR(weights);
  SW_DECODE_OPTIONAL(padding_id);
  for (const int pooling : message.pooling()) {
    SW_RETURN_IF_ERROR(
        DecodeEnum("pooling", pooling, v1::Pooling_MAX, request.pooling.emplace_back()));
  }
  static_assert(v1::OnBadId_MAX == v1::ON_BAD_ID_SKIP);
  return DecodeEnum("on_bad_id", message.on_bad_id(), v1::OnBadId_MAX, request.skip_bad_ids);
}

}  // namespace

absl::Status Decode(const v1::AttentionRequest& message, const Origin& origin,
                    attention::Request& request) {
  return DecodeAttention(message, origin, /*with_q=*/true, /*with_k_and_v=*/true, request);
}

absl::Status Decode(const v1::AttendKvCacheRequest& message, const Origin& origin,
                    kv::AttendRequest& request) {
  request.layer = message.layer();
  request.steps.reserve(message.steps_size());
  for (const v1::KvStep& step : message.steps()) {
    const absl::StatusOr<kv::CacheId> id = DecodeCacheId("id", step.id());
    if (!id.ok()) return InContext(absl::StrCat("steps[", request.steps.size(), "]"), id.status());
    request.steps.push_back({*id, step.length(), step.queries(), step.new_tokens()});
  }
  const v1::AttentionRequest& attention = message.attention();
  request.has_queries = attention.has_q();
  request.has_new_tokens = attention.has_k() || attention.has_v();
  return DecodeAttention(attention, origin, request.has_queries, request.has_new_tokens,
                         request.attention);
}

absl::Status Decode(const v1::ExportKvCacheRequest& message, const Origin& origin,
                    kv::ExportRequest& request) {
  SW_ASSIGN_OR_RETURN(request.id, DecodeCacheId("id", message.id()));
  request.layer = message.layer();
  SW_DECODE_OPTIONAL(start);
  SW_DECODE_OPTIONAL(end);
  SW_RETURN_IF_ERROR(DecodeDestination("k_placement", message.has_k_placement(),
                                       message.k_placement(), origin, request.k));
  SW_RETURN_IF_ERROR(DecodeDestination("v_placement", message.has_v_placement(),
                                       message.v_placement(), origin, request.v));
  // They may both go into the one reply.
  if (!request.k.range && !request.v.range) {
    request.k.max_reply_bytes = request.v.max_reply_bytes = origin.max_reply_bytes / 2;
  }
  return absl::OkStatus();
}

absl::Status Decode(const v1::LookupRequest& message, const Origin& origin,
                    embedding::LookupRequest& request) {
  request.model = message.model();
  request.model_version = message.model_version();
  request.keep_ids = message.keep_ids();
  SW_RETURN_IF_ERROR(DecodeBags(message, origin, request));
  if (message.out_dtype() != v1::DATA_TYPE_UNSPECIFIED) {
    SW_ASSIGN_OR_RETURN(request.out_dtype, DecodeType("out_dtype", message.out_dtype()));
  }
  SW_RETURN_IF_ERROR(DecodeDestination("out_placement", message.has_out_placement(),
                                       message.out_placement(), origin, request.out));
  if (message.has_max_reply_bytes()) {
    request.out.max_reply_bytes = std::min(origin.max_reply_bytes, message.max_reply_bytes());
  }
  // A plain gRPC caller would not look at needs_room, and gets an error instead.
  request.may_ask_for_room =
      message.has_out_placement() || message.has_max_reply_bytes() || origin.lane != nullptr;
  return absl::OkStatus();
}

absl::Status Decode(const v1::UpsertRequest& message, const Origin& origin,
                    embedding::UpsertRequest& request) {
  request.target = {message.model(), message.model_version(), message.token()};
  request.table = message.table();
  SW_DECODE_TENSOR(ids);
  SW_DECODE_TENSOR(rows);
  return absl::OkStatus();
}

absl::Status Decode(const v1::UpdateRequest& message, const Origin& origin,
                    embedding::UpdateRequest& request) {
  request.target = {message.model(), message.model_version(), message.token()};
  request.kept_ids = message.kept_ids();
  if (request.kept_ids == 0) {
    SW_RETURN_IF_ERROR(DecodeBags(message, origin, request.bags));
  } else if (!message.features().empty() || !message.feature_lines().empty() || message.has_ids() ||
             message.has_lengths() || message.has_offsets() || message.has_weights()) {
    return Invalid("kept_ids is given beside features or ids; it stands for all of the lookup's");
  }
  SW_DECODE_TENSOR(grads);
  SW_DECODE_OPTIONAL(eps);
  request.lr = message.lr();
  request.seed = message.seed();
  return DecodeEnum("optimizer", message.optimizer(), v1::Optimizer_MAX, request.optimizer);
}

void Encode(attention::Result result, v1::AttentionResponse& message) {
  EncodeTensor(result.out, *message.mutable_out());
  if (result.lse) EncodeTensor(*result.lse, *message.mutable_lse());
}

void Encode(embedding::LookupResult result, v1::LookupResponse& message) {
  EncodeTensor(result.out, *message.mutable_out());
  message.set_needs_room(result.needs_room);
  message.set_skipped_ids(static_cast<int64_t>(result.report.bad.count));
  message.set_unknown_ids(static_cast<int64_t>(result.report.unknown_ids));
  message.set_model_version(result.model_version);
  message.set_superseded(result.superseded);
  message.set_kept_ids(result.kept_ids);
}

void Encode(const embedding::WriteResult& result, v1::UpsertResponse& message) {
  message.set_model_version(result.model_version);
  message.set_repeated(result.repeated);
  message.set_new_keys(result.new_keys);
}

void Encode(const embedding::WriteResult& result, v1::UpdateResponse& message) {
  message.set_model_version(result.model_version);
  message.set_repeated(result.repeated);
  message.set_skipped_ids(result.skipped_ids);
  message.set_unknown_ids(result.unknown_ids);
}

void Encode(kv::ExportResult result, v1::ExportKvCacheResponse& message) {
  EncodeTensor(result.k, *message.mutable_k());
  EncodeTensor(result.v, *message.mutable_v());
  message.set_start(result.start);
}

}  // namespace sidewarp::server
