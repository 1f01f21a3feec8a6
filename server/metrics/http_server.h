// /metrics, /healthz and /readyz.
#ifndef SIDEWARP_SERVER_METRICS_HTTP_SERVER_H_
#define SIDEWARP_SERVER_METRICS_HTTP_SERVER_H_

#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace sidewarp::server {

// Serves until it is dropped.
class HttpServer {
 public:
  // Called on the server's own threads.
  struct Handlers {
    std::function<std::string()> metrics;
    std::function<bool(std::string_view authorization)> may_scrape;
    std::function<bool()> ready;
    std::function<bool()> alive;
  };

  // `address` is host:port; port 0 takes a free one. Once `backlog` connections wait for a thread,
  // it closes new ones.
  static absl::StatusOr<std::unique_ptr<HttpServer>> Start(const std::string& address,
                                                           size_t backlog,
                                                           const Handlers& handlers);
  virtual ~HttpServer() = default;

  // With the port that was taken.
  virtual const std::string& address() const = 0;
};

}  // namespace sidewarp::server

#endif  // SIDEWARP_SERVER_METRICS_HTTP_SERVER_H_
