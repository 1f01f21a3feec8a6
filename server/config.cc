#include "server/config.h"

#include <cstdlib>

#include "CLI/CLI.hpp"
#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "server/base/errors.h"
#include "server/base/host_port.h"
#include "server/flag_types.h"
#include "server/limit_flags.h"
#include "server/security_flags.h"
#include "sidewarp/unix_socket.h"

namespace sidewarp::server {
namespace {

void AddModels(CLI::App& app, Config& config) {
  const auto set = [&config](const std::vector<std::string>& models) {
    for (const std::string& model : models) {
      const size_t equals = model.find('=');
      if (equals == std::string::npos || equals == 0 || equals + 1 == model.size()) {
        throw CLI::ValidationError(
            "--model", "\"" + model + "\" must be NAME=PATH, such as shop=shop.safetensors");
      }
      config.models.emplace_back(model.substr(0, equals), model.substr(equals + 1));
    }
  };
  app.add_option_function<std::vector<std::string>>(
         "--model", set,
         "Load the tables of a safetensors file, an index or a .npy file; may repeat")
      ->delimiter(',')
      ->type_name("NAME=PATH");
}

// Here, since the server listens only once its models are loaded, which can take minutes.
std::string CheckListened(const std::string& text) {
  const std::optional<std::string> path = UnixPathOf(text);
  if (path ? !path->empty() : HostPort::Parse(text).ok()) return "";
  return Quoted(text) +
         " must be host:port or unix:PATH, such as 127.0.0.1:7410 or unix:/tmp/sidewarp.sock";
}

std::string CheckMetricsAddress(const std::string& text) {
  if (text == "off" || HostPort::Parse(text).ok()) return "";
  return Quoted(text) + " must be host:port, such as 127.0.0.1:7411, or off";
}

std::string CheckAdvertised(std::string& text) {
  const absl::StatusOr<HostPort> address = HostPort::Parse(text);
  if (!address.ok()) return std::string(address.status().message());
  if (!address->NamesOneHost() || address->port == 0) return "it must name one host and its port";
  text = address->ToString();
  return "";
}

void AddFlags(CLI::App& app, Config& config) {
  app.add_option("--listen", config.grpc.addresses,
                 "host:port, or unix:PATH, which also offers the shared-memory lane; may repeat")
      ->delimiter(',')
      ->check(CheckListened)
      ->type_name("ADDR")
      ->default_str(config.grpc.addresses.front());
  app.add_option("--advertise", config.grpc.advertise,
                 "Where clients that came through a balancer reach this very server")
      ->transform(CLI::Validator(CheckAdvertised, ""))
      ->type_name("HOST:PORT");
  AddDuration<std::ratio<1>>(app, "--max-connection-age-seconds", config.grpc.max_connection_age,
                             "Have clients reconnect, and so find new replicas; 0 for never");
  app.add_option("--metrics", config.metrics_address,
                 "HTTP for /metrics, /healthz and /readyz, or off")
      ->check(CheckMetricsAddress)
      ->type_name("ADDR")
      ->capture_default_str();
  app.add_option("--devices", config.devices.devices, "auto, cpu, or a list such as cuda:0,hip:0")
      ->delimiter(',')
      ->type_name("LIST")
      ->default_str(config.devices.devices.front());
  AddModels(app, config);
  AddPath(app, "--data-dir", config.data_dir, "Keep models and their writes here, across restarts",
          "folder")
      ->type_name("DIR");
  app.add_flag("--allow-cuda-ipc", config.grpc.allow_cuda_ipc,
               "Let trusted clients pass tensors in their own GPU memory");
  AddDuration<std::ratio<1>>(app, "--drain-seconds", config.drain_timeout,
                             "How long calls may take to finish after SIGTERM");
  AddDuration<std::ratio<1>>(app, "--drain-delay-seconds", config.drain_delay,
                             "How long to be unready but still take calls, before the drain");
  AddDuration<std::ratio<1>>(app, "--watchdog-seconds", config.watchdog,
                             "Fail a device that finishes nothing for this long; 0 for never");
  app.add_flag("--self-test", config.self_test,
               "Check and time every op on each device against the CPU, and exit");

  AddSecurityFlags(app, config.security);

  app.option_defaults()->group("Memory (sizes such as 512MiB or 4GB; by default from the machine)");
  AddSize(app, "--host-memory", config.devices.host_call_bytes,
          "For the tensors of calls, on the host");
  AddSize(app, "--device-memory", config.devices.device_call_bytes,
          "For the tensors of calls, on each GPU");
  AddSize(app, "--table-memory", config.devices.table_bytes, "For tables, on each device",
          /*least=*/0);
  AddSize(app, "--host-table-memory", config.host_table_bytes,
          "For tables that are kept in host memory", /*least=*/0);
  AddSize(app, "--kv-memory", config.devices.kv_bytes,
          "For KV caches, on each device; a GPU gives it up at start, so 0 leaves more for tables",
          /*least=*/0);
  AddSize(app, "--lane-memory", config.lane_bytes, "Shared with all lane clients together");
  AddSize(app, "--lane-client-memory", config.lane_client_bytes, "Shared with one lane client");
  AddSize(app, "--grpc-memory", config.limits.grpc_bytes, "For messages that gRPC is receiving");

  AddLimitFlags(app, config);

  app.option_defaults()->group("Batching and threads");
  app.add_option("--max-batch-requests", config.executor.batch.max_requests,
                 "The most requests in a launch; 1 turns fusion off")
      ->check(CLI::Range(1, 4096).description(""))
      ->capture_default_str();
  AddDuration<std::micro>(app, "--max-batch-us", config.executor.batch.max_cost,
                          "The most estimated kernel time to fuse into a launch");
  AddDuration<std::micro>(app, "--batch-delay-us", config.executor.batch.delay,
                          "How long a request may wait for others to share its launch");
  AddDuration<std::micro>(app, "--rush-round-us", config.executor.rush_round,
                          "How often to collect gRPC calls when over 20,000 arrive a second");
  AddDuration<std::micro>(app, "--spin-us", config.executor.spin,
                          "How long to look for more lane calls before sleeping");
  AddThreads(app, "--cpu-threads", config.devices.cpu_threads, "For each CPU device");
  AddThreads(app, "--lane-threads", config.lane_threads, "That serve the lanes");
}

// CLI11 can do this itself, but passes over a value that it finds invalid.
void ReadEnvironment(CLI::App& app) {
  for (CLI::Option* option : app.get_options()) {
    if (option == app.get_help_ptr() || option == app.get_version_ptr() || !option->empty())
      continue;
    const std::string name = "SIDEWARP_" + absl::AsciiStrToUpper(absl::StrReplaceAll(
                                               option->get_single_name(), {{"-", "_"}}));
    const char* value = std::getenv(name.c_str());
    if (value == nullptr || *value == '\0') continue;
    try {
      option->add_result(std::string(value))->run_callback();
    } catch (const CLI::ParseError& error) {
      throw CLI::ValidationError(name, error.what());
    }
  }
}

}  // namespace

std::variant<Config, int> ReadConfig(int argc, char** argv) {
  Config config;
  CLI::App app("Serves attention and embedding lookups to other programs.", "sidewarp-server");
  AddFlags(app, config);
  app.footer(
      "A flag that is not given is read from the environment: --host-memory from "
      "SIDEWARP_HOST_MEMORY, and so on.");
  app.set_version_flag("--version", SIDEWARP_VERSION)->group("OPTIONS");
  try {
    app.parse(argc, argv);
    ReadEnvironment(app);
    CheckSecurityFlags(app, config.security);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  return config;
}

}  // namespace sidewarp::server
