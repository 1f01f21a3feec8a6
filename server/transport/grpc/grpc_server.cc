#include "server/transport/grpc/grpc_server.h"

#include <algorithm>
#include <chrono>
#include <optional>

#include "grpc/event_engine/event_engine.h"
#include "grpcpp/ext/proto_server_reflection_plugin.h"
#include "grpcpp/health_check_service_interface.h"
#include "grpcpp/resource_quota.h"
#include "grpcpp/server.h"
#include "grpcpp/server_builder.h"
#include "health.pb.h"
#include "server/base/host_port.h"
#include "server/base/listen_errors.h"
#include "server/security/socket_mode.h"
#include "server/transport/grpc/credentials.h"
#include "server/transport/grpc/reactors.h"
#include "server/transport/grpc/sidewarp_service.h"
#include "sidewarp/host_limits.h"
#include "sidewarp/status_macros.h"
#include "sidewarp/unix_socket.h"

namespace sidewarp::server {
namespace {

int Milliseconds(Duration time) {
  return static_cast<int>(std::chrono::ceil<std::chrono::milliseconds>(time).count());
}

void ConfigureLimits(const Limits& limits, grpc::ServerBuilder& builder) {
  builder.SetMaxReceiveMessageSize(static_cast<int>(limits.request_bytes));
  builder.AddChannelArgument(GRPC_ARG_MAX_ALLOWED_INCOMING_CONNECTIONS,
                             static_cast<int>(limits.connections));
  builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS,
                             static_cast<int>(limits.rpcs_per_connection));
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS,
                             Milliseconds(limits.ping_interval));
  const size_t memory_bytes =
      limits.grpc_bytes.value_or(std::max(UsableHostMemory() / 4, 8 * limits.request_bytes));
  // One thread more waits for the next RPC.
  builder.SetResourceQuota(grpc::ResourceQuota()
                               .Resize(memory_bytes)
                               .SetMaxThreads(static_cast<int>(limits.blocking_rpcs) + 1));
}

void Configure(const GrpcOptions& options, grpc::ServerBuilder& builder) {
  // The client is told to go elsewhere for new RPCs. Those under way take as long as they like.
  if (options.max_connection_age > Duration::zero()) {
    builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_AGE_MS,
                               Milliseconds(options.max_connection_age));
  }
  // Large tensors then take fewer frames and fewer reads.
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_FRAME_SIZE, 4 << 20);
  builder.AddChannelArgument(GRPC_ARG_TCP_READ_CHUNK_SIZE, 512 << 10);
  builder.AddChannelArgument(GRPC_ARG_TCP_MIN_READ_CHUNK_SIZE, 64 << 10);
  // Or two servers, each with its own models, would silently share a port.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  // A client that vanishes without closing its connection must not hold its buffers for ever.
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, 30'000);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
}

class RunningServer final : public GrpcServer {
 public:
  RunningServer(const GrpcOptions& options, const Services& services)
      : addresses_(options.addresses),
        streams_(services.limits.streams, "streams", "--max-streams"),
        held_buffers_(services.limits.held_buffers, "held buffers", "--max-held-buffers"),
        context_{services, open_streams_, replies_,
                 streams_, held_buffers_, options.allow_cuda_ipc} {
    service_.SetOwnAddress(options.advertise);
  }

  ~RunningServer() override { Drain(Clock::now()); }

  absl::Status Listen(const GrpcOptions& options, const SecurityOptions& security) {
    SW_ASSIGN_OR_RETURN(credentials_, Credentials::Make(security, context_.services.tokens));
    grpc::EnableDefaultHealthCheckService(true);
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
    google::protobuf::LinkMessageReflection<grpc::health::v1::HealthCheckRequest>();
    grpc::ServerBuilder builder;
    Configure(options, builder);
    ConfigureLimits(context_.services.limits, builder);
    builder.RegisterService(&service_);
    for (const ServiceMaker& make : options.other_services) {
      builder.RegisterService(other_services_.emplace_back(make(context_)).get());
    }
    std::vector<HostPort> bound(addresses_.size());
    std::vector<int> taken(addresses_.size());  // gRPC fills it in order, up to a failure.
    std::vector<std::string> socket_paths;
    for (size_t i = 0; i < addresses_.size(); ++i) {
      if (const std::optional<std::string> path = UnixPathOf(addresses_[i])) {
        // gRPC would take over the socket of a running server.
        SW_RETURN_IF_ERROR(CheckSocketPath(*path));
        socket_paths.push_back(*path);
        builder.AddListeningPort(addresses_[i], credentials_.for_unix, &taken[i]);
      } else {
        SW_ASSIGN_OR_RETURN(bound[i], HostPort::Parse(addresses_[i]));
        builder.AddListeningPort(bound[i].ToString(), credentials_.for_tcp, &taken[i]);
      }
    }
    SW_RETURN_IF_ERROR(ListenWithMode(socket_paths, security.socket_mode, [&] {
      server_ = builder.BuildAndStart();
      if (server_ != nullptr) return absl::OkStatus();
      const size_t failed = std::ranges::find(taken, 0) - taken.begin();
      if (failed < bound.size() && !bound[failed].host.empty()) {
        return CannotListenError(bound[failed]);
      }
      return absl::UnavailableError("gRPC cannot listen, for the reason in the log above");
    }));
    server_->GetHealthCheckService()->SetServingStatus(v1::SidewarpService::service_full_name(),
                                                       true);
    for (size_t i = 0; i < addresses_.size(); ++i) {
      if (bound[i].host.empty()) continue;
      bound[i].port = taken[i];
      addresses_[i] = bound[i].ToString();
    }
    const auto named = std::ranges::find_if(bound, &HostPort::NamesOneHost);
    if (options.advertise.empty() && named != bound.end()) {
      service_.SetOwnAddress(named->ToString());
    }
    return absl::OkStatus();
  }

  const std::vector<std::string>& addresses() const override { return addresses_; }

  void TurnUnready() override {
    if (server_ != nullptr) server_->GetHealthCheckService()->Shutdown();
  }

  void Drain(Time deadline) override {
    if (server_ == nullptr) return;
    TurnUnready();
    open_streams_.DrainAll();
    server_->Shutdown(std::chrono::system_clock::now() + (deadline - Clock::now()));
    server_.reset();
  }

 private:
  std::vector<std::string> addresses_;
  ReplyQueue replies_{[engine = grpc_event_engine::experimental::GetDefaultEventEngine()](
                          ReplyQueue::Task task) { engine->Run(std::move(task)); }};
  CountLimit streams_, held_buffers_;
  OpenStreams open_streams_;
  const RpcContext context_;
  SidewarpService service_{context_};
  Credentials credentials_;
  std::vector<std::shared_ptr<grpc::Service>> other_services_;
  std::unique_ptr<grpc::Server> server_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<GrpcServer>> GrpcServer::Start(const GrpcOptions& options,
                                                              const SecurityOptions& security,
                                                              const Services& services) {
  auto server = std::make_unique<RunningServer>(options, services);
  SW_RETURN_IF_ERROR(server->Listen(options, security));
  return server;
}

}  // namespace sidewarp::server
