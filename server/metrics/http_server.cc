#include "server/metrics/http_server.h"

#include <thread>

#include "absl/strings/str_cat.h"
#include "httplib.h"
#include "server/base/host_port.h"
#include "server/base/listen_errors.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::server {
namespace {

class HttplibServer final : public HttpServer {
 public:
  HttplibServer(size_t backlog, const Handlers& handlers) {
    server_.new_task_queue = [backlog] { return new httplib::ThreadPool(4, /*max_n=*/4, backlog); };
    // An idle connection would hold one of those few threads, and could starve the probes.
    server_.set_keep_alive_max_count(1).set_keep_alive_timeout(1).set_payload_max_length(1024);
    // The default is SO_REUSEPORT, with which two servers would silently share the port.
    server_.set_socket_options([](socket_t socket) {
      const int on = 1;
      setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    });
    server_.Get(
        "/metrics", [handlers](const httplib::Request& request, httplib::Response& response) {
          if (!handlers.may_scrape(request.get_header_value("Authorization"))) {
            response.status = httplib::Unauthorized_401;
            response.set_header("WWW-Authenticate", "Bearer");
            return response.set_content("this needs a known bearer token\n", "text/plain");
          }
          response.set_content(handlers.metrics(), "text/plain; version=0.0.4; charset=utf-8");
        });
    server_.Get("/healthz", [handlers](const httplib::Request&, httplib::Response& response) {
      const bool alive = handlers.alive();
      response.status = alive ? httplib::OK_200 : httplib::ServiceUnavailable_503;
      response.set_content(alive ? "ok\n" : "a device has hung\n", "text/plain");
    });
    server_.Get("/readyz", [handlers](const httplib::Request&, httplib::Response& response) {
      const bool ready = handlers.ready();
      response.status = ready ? httplib::OK_200 : httplib::ServiceUnavailable_503;
      response.set_content(ready ? "ready\n" : "not ready\n", "text/plain");
    });
    server_.set_error_handler([](const httplib::Request&, httplib::Response& response) {
      if (response.status != httplib::NotFound_404) return;
      response.set_content("this port has /metrics, /healthz and /readyz; calls go to --listen\n",
                           "text/plain");
    });
  }

  ~HttplibServer() override {
    server_.stop();
    if (thread_.joinable()) thread_.join();
  }

  absl::Status Listen(HostPort where) {
    const std::string host = where.BareHost();
    const int port = where.port == 0 ? server_.bind_to_any_port(host) : where.port;
    const bool bound = where.port == 0 ? port > 0 : server_.bind_to_port(host, port);
    if (!bound) return CannotListenError(where);
    where.port = port;
    address_ = where.ToString();
    thread_ = std::thread([this] { server_.listen_after_bind(); });
    server_.wait_until_ready();
    return absl::OkStatus();
  }

  const std::string& address() const override { return address_; }

 private:
  httplib::Server server_;
  std::string address_;
  std::thread thread_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<HttpServer>> HttpServer::Start(const std::string& address,
                                                              size_t backlog,
                                                              const Handlers& handlers) {
  SW_ASSIGN_OR_RETURN(const HostPort where, HostPort::Parse(address));
  auto server = std::make_unique<HttplibServer>(backlog, handlers);
  SW_RETURN_IF_ERROR(server->Listen(where));
  return server;
}

}  // namespace sidewarp::server
