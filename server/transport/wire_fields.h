// Looks over a large message before it is parsed. Two bytes on the wire can parse into a hundred,
// so a limit on bytes alone would let one request take gigabytes.
#ifndef SIDEWARP_SERVER_TRANSPORT_WIRE_FIELDS_H_
#define SIDEWARP_SERVER_TRANSPORT_WIRE_FIELDS_H_

#include <cstddef>

#include "absl/status/status.h"
#include "google/protobuf/descriptor.h"
#include "google/protobuf/io/zero_copy_stream.h"

namespace sidewarp::server {

// Counts the fields of the message and of its parts, and each entry of a list of strings or
// messages. Eight bytes of packed integers count as one. It skips over strings and tensors' bytes.
absl::Status CheckFieldCount(google::protobuf::io::ZeroCopyInputStream& message,
                             const google::protobuf::Descriptor& type, size_t most);

absl::Status MalformedError(const google::protobuf::Descriptor& type);

}  // namespace sidewarp::server

#endif  // SIDEWARP_SERVER_TRANSPORT_WIRE_FIELDS_H_
