// Settings of a client and of its calls.
#ifndef SIDEWARP_OPTIONS_H_
#define SIDEWARP_OPTIONS_H_

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "sidewarp/shard.h"
#include "sidewarp/table_spec.h"

namespace sidewarp {

// How attention, lookups, writes, pings and calls on KV caches travel. Everything else always uses
// gRPC.
enum class Transport : uint8_t {
  kAuto,   // The lane if the address is a unix socket that offers one, and otherwise kGrpc.
  kLane,   // Shared memory, or an error.
  kGrpc,   // Small calls share one stream; others are an RPC each.
  kUnary,  // An RPC for each call, which lets a load balancer spread them.
};

// Paths of PEM files, which are read again when they change.
struct Tls {
  // From SIDEWARP_CLIENT_TLS_CA, _CERT, _KEY and _SERVER_NAME. Nothing if none of them is set.
  static std::optional<Tls> FromEnvironment();

  std::string ca;  // By default the system's authorities.
  // For a server with --tls-client-ca.
  std::string cert;
  std::string key;
  // What the server's certificate must name. By default the host of the address.
  std::string server_name;

  bool operator==(const Tls&) const = default;
};

struct ClientOptions {
  Transport transport = Transport::kAuto;
  std::chrono::nanoseconds connect_timeout = std::chrono::seconds(10);
  // The shared memory that a lane starts with. It grows and shrinks by itself.
  size_t lane_bytes = size_t{8} << 20;
  // How long a thread polls the lane for its answer before it sleeps.
  std::chrono::nanoseconds spin = std::chrono::microseconds(200);
  // How many gRPC connections carry large tensors. They are opened when first needed.
  int bulk_connections = 8;
  // For a server with --token-file. By default $SIDEWARP_TOKEN; an empty one is not sent.
  std::optional<std::string> token;
  // By default Tls::FromEnvironment(). Unix sockets never use TLS.
  std::optional<Tls> tls;
};

struct CallOptions {
  // Past it the call fails with DEADLINE_EXCEEDED. By default there is none.
  std::optional<std::chrono::nanoseconds> timeout;
  // Once a stop is requested the call fails with CANCELLED, unless it has ended.
  std::stop_token stop;
  // For tensors on a GPU: the cudaStream_t or CUstream whose work the call has to follow.
  void* cuda_stream = nullptr;
};

// How a list of servers shares a model.
enum class ShardBy : uint8_t {
  kAuto,       // By table, but by rows for a table that is more than one server's share.
  kTable,      // Each table whole on one server.
  kRows,       // Each table split among all.
  kReplicate,  // The whole model on every server.
};

struct LoadOptions {
  // As named in DeviceStatus. By default the server chooses.
  std::string device;
  std::optional<std::chrono::nanoseconds> timeout;
  std::stop_token stop;
  // Called on the loading thread after each piece.
  std::function<void(size_t sent_bytes, size_t total_bytes)> progress;
  // The format of rows that are given as bytes, where their file does not tell.
  std::optional<RowFormat> packed;
  // Called for each table before it is sent, to set store_as, capacity, in_host_memory or
  // cache_rows.
  std::function<void(TableSpec&)> configure;
  // Free the version that is replaced, instead of keeping it to roll back to.
  bool drop_previous = false;
  // For a list. One server takes the whole model.
  ShardBy shard_by = ShardBy::kAuto;
  // For one server: the tables are this part of a model. A list does that for you.
  std::optional<Shard> shard;
};

struct ExportOptions {
  std::vector<std::string> tables;  // By default all.
  std::optional<std::chrono::nanoseconds> timeout;
  std::stop_token stop;
  // Called on a thread of the library after each piece.
  std::function<void(size_t received_bytes, size_t total_bytes)> progress;
};

}  // namespace sidewarp

#endif  // SIDEWARP_OPTIONS_H_
