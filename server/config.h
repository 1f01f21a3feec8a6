// Everything that flags can set. docs/configuration.md explains them.
#ifndef SIDEWARP_SERVER_CONFIG_H_
#define SIDEWARP_SERVER_CONFIG_H_

#include <cstddef>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "server/base/clock.h"
#include "server/engine/executor.h"
#include "server/engine/open_devices.h"
#include "server/security/options.h"
#include "server/transport/grpc/grpc_server.h"

namespace sidewarp::server {

struct Config {
  GrpcOptions grpc;
  SecurityOptions security;
  std::string metrics_address = "127.0.0.1:7411";  // Or "off".
  DeviceOptions devices;
  ExecutorOptions executor;
  std::vector<std::pair<std::string, std::string>> models;  // Names and paths.
  std::string data_dir;                                     // Empty for none.
  Duration drain_timeout = std::chrono::seconds(20);
  Duration drain_delay{0};
  Duration watchdog = std::chrono::seconds(60);  // 0 for none.
  bool self_test = false;

  Limits limits;
  int calls_per_second = 0;  // 0 for no limit.
  size_t http_backlog = 256;
  embedding::ModelLimits model_limits;
  embedding::KeptIdsLimits kept_ids;
  kv::StoreLimits kv_limits;

  // What is left unset is sized from the machine.
  std::optional<size_t> host_table_bytes;
  std::optional<size_t> lane_bytes;
  std::optional<size_t> lane_client_bytes;
  std::optional<int> lane_threads;
};

// Reads the flags and the environment. Or prints help or an error, and gives the exit code.
std::variant<Config, int> ReadConfig(int argc, char** argv);

}  // namespace sidewarp::server

#endif  // SIDEWARP_SERVER_CONFIG_H_
