// Turns the bytes of a gRPC message into a request.
#ifndef SIDEWARP_SERVER_TRANSPORT_GRPC_PARSE_REQUEST_H_
#define SIDEWARP_SERVER_TRANSPORT_GRPC_PARSE_REQUEST_H_

#include "absl/status/status.h"
#include "google/protobuf/message.h"
#include "grpcpp/support/byte_buffer.h"
#include "server/transport/limits.h"

namespace sidewarp::server {

// gRPC would do this itself, but without a limit on fields. It uses up `bytes`.
absl::Status ParseRequest(grpc::ByteBuffer& bytes, const Limits& limits,
                          google::protobuf::Message& request);

}  // namespace sidewarp::server

#endif  // SIDEWARP_SERVER_TRANSPORT_GRPC_PARSE_REQUEST_H_
