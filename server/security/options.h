// Who may connect and call. docs/security.md explains it.
#ifndef SIDEWARP_SERVER_SECURITY_OPTIONS_H_
#define SIDEWARP_SERVER_SECURITY_OPTIONS_H_

#include <sys/types.h>

#include <string>

#include "server/base/clock.h"

namespace sidewarp::server {

// An empty path stands for none.
struct SecurityOptions {
  std::string tls_cert;
  std::string tls_key;
  std::string tls_client_ca;
  std::string token_file;
  bool metrics_token = false;
  mode_t socket_mode = 0600;
  Duration reload_interval = std::chrono::seconds(1);  // 0 for never.
};

}  // namespace sidewarp::server

#endif  // SIDEWARP_SERVER_SECURITY_OPTIONS_H_
