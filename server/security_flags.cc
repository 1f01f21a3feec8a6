#include "server/security_flags.h"

#include <charconv>
#include <string>

#include "server/flag_types.h"

namespace sidewarp::server {
namespace {

mode_t ParseMode(const std::string& text) {
  mode_t mode = 0;
  const char* const end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, mode, 8);
  if (error == std::errc() && stop == end && mode <= 0777) return mode;
  throw CLI::ValidationError("--socket-mode", "it must be octal, such as 600, 660 or 666");
}

}  // namespace

void AddSecurityFlags(CLI::App& app, SecurityOptions& options) {
  app.option_defaults()->group("Security");
  AddPath(app, "--tls-cert", options.tls_cert, "Serve TLS on TCP with this PEM certificate chain");
  AddPath(app, "--tls-key", options.tls_key, "Its private key");
  AddPath(app, "--tls-client-ca", options.tls_client_ca,
          "Clients on TCP must show a certificate from one of these authorities");
  AddPath(app, "--token-file", options.token_file,
          R"(Calls need a bearer token from its lines, "compute TOKEN" or "admin TOKEN")");
  app.add_flag("--metrics-token", options.metrics_token, "/metrics needs a token too");
  AddDuration<std::ratio<1>>(app, "--reload-seconds", options.reload_interval,
                             "How often those files are read again; 0 for never");
  app.add_option_function<std::string>(
         "--socket-mode",
         [&options](const std::string& text) { options.socket_mode = ParseMode(text); },
         "The permissions of unix sockets")
      ->type_name("OCTAL")
      ->default_str("600");
}

void CheckSecurityFlags(const CLI::App& app, const SecurityOptions& options) {
  for (const auto& [flag, needed] :
       {std::pair("--tls-cert", "--tls-key"), std::pair("--tls-key", "--tls-cert"),
        std::pair("--tls-client-ca", "--tls-cert")}) {
    if (app.count(flag) > 0 && app.count(needed) == 0) throw CLI::RequiresError(flag, needed);
  }
  if (options.metrics_token && options.token_file.empty()) {
    throw CLI::RequiresError("--metrics-token", "--token-file");
  }
}

}  // namespace sidewarp::server
