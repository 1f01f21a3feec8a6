#include "server/limit_flags.h"

#include <limits>
#include <string>

#include "server/flag_types.h"

namespace sidewarp::server {
namespace {

// gRPC takes its limits as ints.
constexpr size_t kLargestLimit = std::numeric_limits<int>::max() - 1;

void AddCount(CLI::App& app, const std::string& name, size_t& value, const std::string& help,
              size_t largest = kLargestLimit) {
  app.add_option(name, value, help)
      ->check(CLI::Range(size_t{1}, largest).description(""))
      ->type_name("N")
      ->capture_default_str();
}

void AddBytes(CLI::App& app, const std::string& name, size_t& value, const std::string& help) {
  AddSize(app, name, value, help, kLeastSize, kLargestLimit)
      ->default_str(std::to_string(value >> 20) + "MiB");
}

}  // namespace

void AddLimitFlags(CLI::App& app, Config& config) {
  Limits& limits = config.limits;
  app.option_defaults()->group("Limits on one request");
  AddBytes(app, "--max-request-size", limits.request_bytes,
           "Of a gRPC message; the clients need 5MiB");
  AddCount(app, "--max-request-fields", limits.request_fields, "Fields and list entries in it");
  AddCount(app, "--max-features", limits.features, "In a lookup or an update");
  AddCount(app, "--max-packed-sequences", limits.packed_sequences, "In an attention call",
           size_t{1} << 24);
  AddCount(app, "--max-caches-per-call", limits.caches_per_call, "KV caches that a call names");

  app.option_defaults()->group("Limits on load");
  AddCount(app, "--max-connections", limits.connections, "To each gRPC address");
  AddCount(app, "--max-rpcs-per-connection", limits.rpcs_per_connection, "Under way at once");
  AddCount(app, "--max-streams", limits.streams, "Open streams of calls or of a buffer's bytes");
  AddCount(app, "--max-blocking-rpcs", limits.blocking_rpcs,
           "Loads, exports and the like, each of which takes a thread");
  AddCount(app, "--max-lanes", limits.lanes, "Open lanes, and spaces added to them");
  AddCount(app, "--max-unanswered-calls", limits.unanswered_calls,
           "On a stream, which is then not read");
  AddBytes(app, "--max-unanswered-size", limits.unanswered_bytes, "Of their tensors");
  AddCount(app, "--max-queued-calls", limits.queued_calls, "That wait for one device");
  app.add_option("--max-calls-per-second", config.calls_per_second,
                 "Of all clients together; 0 for no limit")
      ->check(CLI::Range(0, 100'000'000).description(""))
      ->type_name("N")
      ->capture_default_str();
  AddDuration<std::ratio<1>>(app, "--min-ping-seconds", limits.ping_interval,
                             "A client that sends keepalive pings more often is disconnected");
  AddCount(app, "--max-http-backlog", config.http_backlog, "Connections that wait at --metrics");

  app.option_defaults()->group("Limits on state");
  AddCount(app, "--max-held-buffers", limits.held_buffers, "Held at once");
  AddCount(app, "--max-models", config.model_limits.models, "Served at once");
  AddCount(app, "--max-tables", config.model_limits.tables, "In a model");
  AddCount(app, "--max-kept-ids", config.kept_ids.entries, "Lookups whose ids wait for an update");
  AddDuration<std::ratio<1>>(app, "--kept-ids-seconds", config.kept_ids.lifetime,
                             "How long they wait");
  AddCount(app, "--max-kv-caches", config.kv_limits.caches, "Open at once");
  AddCount(app, "--max-kv-layers", config.kv_limits.layers, "Of all open caches together");
  AddCount(app, "--max-kv-page-holds", config.kv_limits.page_holds,
           "Pages that a device's caches list, shared ones counted for each");
}

}  // namespace sidewarp::server
