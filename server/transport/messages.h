// Turns protobuf messages into the ops' requests, and their results into messages.
#ifndef SIDEWARP_SERVER_TRANSPORT_MESSAGES_H_
#define SIDEWARP_SERVER_TRANSPORT_MESSAGES_H_

#include <array>
#include <cstddef>
#include <memory>
#include <string_view>

#include "absl/status/statusor.h"
#include "server/attention/attention_job.h"
#include "server/embedding/lookup_job.h"
#include "server/embedding/update_job.h"
#include "server/embedding/upsert_job.h"
#include "server/kv/attend_job.h"
#include "server/kv/export_job.h"
#include "server/security/grant.h"
#include "server/transport/buffer_registry.h"
#include "sidewarp/v1/attention.pb.h"
#include "sidewarp/v1/embedding.pb.h"
#include "sidewarp/v1/kv_cache.pb.h"

namespace sidewarp::server {

// As the metrics name them.
inline constexpr std::array kOps = {attention::kOp,      embedding::kLookupOp, kv::kAttendOp,
                                    kv::kExportOp,       embedding::kUpsertOp, embedding::kUpdateOp,
                                    embedding::kTablesOp};

// What depends on the way that a request came in.
struct Origin {
  // Protobuf stops at 2 GiB.
  static constexpr size_t kMaxGrpcReplyBytes = (size_t{2} << 30) - (size_t{1} << 20);

  const BufferRegistry& buffers;
  std::shared_ptr<Buffer> lane;  // What buffer 0 stands for, on a lane.
  size_t max_reply_bytes = kMaxGrpcReplyBytes;
  const Grant* grant = nullptr;  // Of a stream or a lane, if the server has tokens.
};

absl::StatusOr<DType> DecodeType(std::string_view field, v1::DataType dtype);
absl::StatusOr<kv::CacheId> DecodeCacheId(std::string_view field, std::string_view bytes);

// Checks each tensor in itself; how they fit together is the op's to check. CheckCounts comes
// first.
absl::Status Decode(const v1::AttentionRequest& message, const Origin& origin,
                    attention::Request& request);
absl::Status Decode(const v1::LookupRequest& message, const Origin& origin,
                    embedding::LookupRequest& request);
absl::Status Decode(const v1::UpsertRequest& message, const Origin& origin,
                    embedding::UpsertRequest& request);
absl::Status Decode(const v1::UpdateRequest& message, const Origin& origin,
                    embedding::UpdateRequest& request);
absl::Status Decode(const v1::AttendKvCacheRequest& message, const Origin& origin,
                    kv::AttendRequest& request);
absl::Status Decode(const v1::ExportKvCacheRequest& message, const Origin& origin,
                    kv::ExportRequest& request);

void Encode(attention::Result result, v1::AttentionResponse& message);
void Encode(embedding::LookupResult result, v1::LookupResponse& message);
void Encode(const embedding::WriteResult& result, v1::UpsertResponse& message);
void Encode(const embedding::WriteResult& result, v1::UpdateResponse& message);
void Encode(kv::ExportResult result, v1::ExportKvCacheResponse& message);

}  // namespace sidewarp::server

#endif  // SIDEWARP_SERVER_TRANSPORT_MESSAGES_H_
