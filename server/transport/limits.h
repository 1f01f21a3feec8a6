// Bounds on what clients can make the transports hold. docs/configuration.md explains each.
#ifndef SIDEWARP_SERVER_TRANSPORT_LIMITS_H_
#define SIDEWARP_SERVER_TRANSPORT_LIMITS_H_

#include <cstddef>
#include <optional>

#include "server/base/clock.h"

namespace sidewarp::server {

struct Limits {
  // gRPC holds a whole message before we can admit it. Larger tensors go through HoldBuffer.
  size_t request_bytes = size_t{64} << 20;
  size_t request_fields = size_t{1} << 19;
  size_t features = size_t{1} << 20;
  size_t packed_sequences = size_t{1} << 20;
  // Bounds how long one call keeps the others from their caches.
  size_t caches_per_call = size_t{1} << 16;

  std::optional<size_t> grpc_bytes;  // Unset to size it from the machine.
  size_t connections = 4096;         // On each gRPC listener.
  size_t rpcs_per_connection = 4096;
  size_t streams = 4096;
  size_t held_buffers = 16384;
  size_t blocking_rpcs = 64;
  size_t lanes = 4096;

  // Past either, a stream is not read until answers have gone out. That bounds what a client that
  // never reads can hold.
  size_t unanswered_calls = 256;
  size_t unanswered_bytes = size_t{64} << 20;

  size_t queued_calls = size_t{1} << 16;  // On each device.
  Duration ping_interval = std::chrono::seconds(5);
};

}  // namespace sidewarp::server

#endif  // SIDEWARP_SERVER_TRANSPORT_LIMITS_H_
