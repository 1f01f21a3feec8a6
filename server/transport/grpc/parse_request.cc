#include "server/transport/grpc/parse_request.h"

#include "absl/cleanup/cleanup.h"
#include "grpcpp/support/proto_buffer_reader.h"
#include "server/base/errors.h"
#include "server/transport/wire_fields.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::server {

absl::Status ParseRequest(grpc::ByteBuffer& bytes, const Limits& limits,
                          google::protobuf::Message& request) {
  if (!bytes.Valid()) return Invalid("the RPC has no request");
  const absl::Cleanup use_up = [&bytes] { bytes.Clear(); };
  // A field takes two bytes at least, so most requests need no count.
  if (bytes.Length() > 2 * limits.request_fields) {
    grpc::ProtoBufferReader reader(&bytes);
    SW_RETURN_IF_ERROR(CheckFieldCount(reader, *request.GetDescriptor(), limits.request_fields));
  }
  grpc::ProtoBufferReader reader(&bytes);
  if (reader.status().ok() && request.ParseFromZeroCopyStream(&reader)) return absl::OkStatus();
  return MalformedError(*request.GetDescriptor());
}

}  // namespace sidewarp::server
