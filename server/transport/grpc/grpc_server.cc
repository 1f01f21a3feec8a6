#include "server/transport/grpc/grpc_server.h"

#include <algorithm>
#include <chrono>
#include <optional>

#include "absl/strings/str_join.h"
#include "grpc/event_engine/event_engine.h"
#include "grpcpp/ext/proto_server_reflection_plugin.h"
#include "grpcpp/health_check_service_interface.h"
#include "grpcpp/server.h"
#include "grpcpp/server_builder.h"
#include "health.pb.h"
#include "server/base/host_port.h"
#include "server/security/socket_mode.h"
#include "server/transport/admin.h"
#include "server/transport/cache_admin.h"
#include "server/transport/grpc/call_stream.h"
#include "server/transport/grpc/credentials.h"
#include "server/transport/grpc/reactors.h"
#include "server/transport/grpc/unary_call.h"
#include "server/transport/pending_call.h"
#include "sidewarp/mutex.h"
#include "sidewarp/status_macros.h"
#include "sidewarp/unix_socket.h"
#include "sidewarp/v1/service.grpc.pb.h"

namespace sidewarp::server {
namespace {

using grpc::CallbackServerContext;
using grpc::ServerUnaryReactor;

// gRPC holds a whole message before we can admit it. Larger tensors go through HoldBuffer.
constexpr int kMaxRequestBytes = 64 << 20;

// The calls that switch or export models block, so they stay synchronous and get threads of their
// own.
using Generated = v1::SidewarpService;
template <template <class> class... Methods>
struct WithMethods : Generated::Service {};
template <template <class> class First, template <class> class... Rest>
struct WithMethods<First, Rest...> : First<WithMethods<Rest...>> {};
using ServiceBase = WithMethods<
    Generated::WithCallbackMethod_Attention, Generated::WithCallbackMethod_Lookup,
    Generated::WithCallbackMethod_Upsert, Generated::WithCallbackMethod_Update,
    Generated::WithCallbackMethod_DescribeModel, Generated::WithCallbackMethod_CreateKvCache,
    Generated::WithCallbackMethod_AttendKvCache, Generated::WithCallbackMethod_ExportKvCache,
    Generated::WithCallbackMethod_ForkKvCache, Generated::WithCallbackMethod_TruncateKvCache,
    Generated::WithCallbackMethod_DescribeKvCache, Generated::WithCallbackMethod_RenewKvCaches,
    Generated::WithCallbackMethod_CloseKvCache, Generated::WithCallbackMethod_Call,
    Generated::WithCallbackMethod_HoldBuffer, Generated::WithCallbackMethod_WriteBuffer,
    Generated::WithCallbackMethod_ReadBuffer, Generated::WithCallbackMethod_GetStatus,
    Generated::WithCallbackMethod_Ping>;

class Service final : public ServiceBase {
 public:
  explicit Service(const RpcContext& context) : context_(context) {
    SetMessageAllocatorFor_Attention(&attention_messages_);
    SetMessageAllocatorFor_Lookup(&lookup_messages_);
    SetMessageAllocatorFor_AttendKvCache(&attend_messages_);
  }

  // A port of 0 is known only once calls can arrive.
  void SetOwnAddress(std::string address) {
    const MutexLock lock(mutex_);
    own_address_ = std::move(address);
  }

  ServerUnaryReactor* Attention(CallbackServerContext* rpc, const v1::AttentionRequest* request,
                                v1::AttentionResponse* response) override {
    return StartUnaryCall(context_, *rpc, *request, *response);
  }

  ServerUnaryReactor* Lookup(CallbackServerContext* rpc, const v1::LookupRequest* request,
                             v1::LookupResponse* response) override {
    return StartUnaryCall(context_, *rpc, *request, *response);
  }

  ServerUnaryReactor* Upsert(CallbackServerContext* rpc, const v1::UpsertRequest* request,
                             v1::UpsertResponse* response) override {
    return StartUnaryCall(context_, *rpc, *request, *response);
  }

  ServerUnaryReactor* Update(CallbackServerContext* rpc, const v1::UpdateRequest* request,
                             v1::UpdateResponse* response) override {
    return StartUnaryCall(context_, *rpc, *request, *response);
  }

  ServerUnaryReactor* CreateKvCache(CallbackServerContext* rpc,
                                    const v1::CreateKvCacheRequest* request,
                                    v1::CreateKvCacheResponse* response) override {
    return FinishNow(rpc, Answer(context_.services.caches, *request, *response));
  }

  ServerUnaryReactor* AttendKvCache(CallbackServerContext* rpc,
                                    const v1::AttendKvCacheRequest* request,
                                    v1::AttendKvCacheResponse* response) override {
    return StartUnaryCall(context_, *rpc, *request, *response);
  }

  ServerUnaryReactor* ExportKvCache(CallbackServerContext* rpc,
                                    const v1::ExportKvCacheRequest* request,
                                    v1::ExportKvCacheResponse* response) override {
    return StartUnaryCall(context_, *rpc, *request, *response);
  }

  ServerUnaryReactor* ForkKvCache(CallbackServerContext* rpc, const v1::ForkKvCacheRequest* request,
                                  v1::ForkKvCacheResponse* response) override {
    return FinishNow(rpc, Answer(context_.services.caches, *request, *response));
  }

  ServerUnaryReactor* TruncateKvCache(CallbackServerContext* rpc,
                                      const v1::TruncateKvCacheRequest* request,
                                      v1::TruncateKvCacheResponse* response) override {
    return FinishNow(rpc, Answer(context_.services.caches, *request, *response));
  }

  ServerUnaryReactor* DescribeKvCache(CallbackServerContext* rpc,
                                      const v1::DescribeKvCacheRequest* request,
                                      v1::DescribeKvCacheResponse* response) override {
    return FinishNow(rpc, Answer(context_.services.caches, *request, *response));
  }

  ServerUnaryReactor* RenewKvCaches(CallbackServerContext* rpc,
                                    const v1::RenewKvCachesRequest* request,
                                    v1::RenewKvCachesResponse* response) override {
    return FinishNow(rpc, Answer(context_.services.caches, *request, *response));
  }

  ServerUnaryReactor* CloseKvCache(CallbackServerContext* rpc,
                                   const v1::CloseKvCacheRequest* request,
                                   v1::CloseKvCacheResponse* response) override {
    return FinishNow(rpc, Answer(context_.services.caches, *request, *response));
  }

  grpc::ServerBidiReactor<v1::CallRequest, v1::CallResponse>* Call(
      CallbackServerContext* rpc) override {
    return StartCallStream(context_, GrantOf(context_.services, *rpc));
  }

  grpc::ServerWriteReactor<v1::HoldBufferResponse>* HoldBuffer(
      CallbackServerContext*, const v1::HoldBufferRequest* request) override {
    return StartHoldBuffer(context_, *request);
  }

  grpc::ServerReadReactor<v1::WriteBufferRequest>* WriteBuffer(CallbackServerContext*,
                                                               v1::WriteBufferResponse*) override {
    return StartWriteBuffer(context_);
  }

  grpc::ServerWriteReactor<v1::ReadBufferResponse>* ReadBuffer(
      CallbackServerContext*, const v1::ReadBufferRequest* request) override {
    return StartReadBuffer(context_, *request);
  }

  grpc::Status PutTables(grpc::ServerContext* rpc, grpc::ServerReader<v1::PutTablesRequest>* reader,
                         v1::PutTablesResponse* response) override {
    return ToGrpc(server::PutTables(
        context_.services, [&](v1::PutTablesRequest& message) { return reader->Read(&message); },
        [&] { return rpc->IsCancelled(); }, *response));
  }

  ServerUnaryReactor* DescribeModel(CallbackServerContext* rpc,
                                    const v1::DescribeModelRequest* request,
                                    v1::DescribeModelResponse* response) override {
    return FinishNow(rpc, server::DescribeModel(context_.services, *request, *response));
  }

  grpc::Status RollBackModel(grpc::ServerContext*, const v1::RollBackModelRequest* request,
                             v1::RollBackModelResponse* response) override {
    return ToGrpc(server::RollBackModel(context_.services, *request, *response));
  }

  grpc::Status ExportModel(grpc::ServerContext* rpc, const v1::ExportModelRequest* request,
                           grpc::ServerWriter<v1::ExportModelResponse>* writer) override {
    return ToGrpc(server::ExportModel(
        context_.services, *request,
        [&](const v1::ExportModelResponse& message) { return writer->Write(message); },
        [&] { return rpc->IsCancelled(); }));
  }

  grpc::Status UnloadModel(grpc::ServerContext*, const v1::UnloadModelRequest* request,
                           v1::UnloadModelResponse*) override {
    return ToGrpc(context_.services.models.Remove(request->model()));
  }

  ServerUnaryReactor* GetStatus(CallbackServerContext* rpc, const v1::GetStatusRequest* request,
                                v1::GetStatusResponse* response) override {
    DescribeServer(context_.services, *request, *response);
    {
      const MutexLock lock(mutex_);
      response->set_address(own_address_);
    }
    return FinishNow(rpc, absl::OkStatus());
  }

  ServerUnaryReactor* Ping(CallbackServerContext* rpc, const v1::PingRequest* request,
                           v1::PingResponse* response) override {
    return FinishNow(rpc, AnswerPing(request->reply_bytes(), *response));
  }

 private:
  const RpcContext& context_;
  Mutex mutex_;
  std::string own_address_ ABSL_GUARDED_BY(mutex_);
  ArenaAllocator<v1::AttentionRequest, v1::AttentionResponse> attention_messages_;
  ArenaAllocator<v1::LookupRequest, v1::LookupResponse> lookup_messages_;
  ArenaAllocator<v1::AttendKvCacheRequest, v1::AttendKvCacheResponse> attend_messages_;
};

void Configure(const GrpcOptions& options, grpc::ServerBuilder& builder) {
  // The client is told to go elsewhere for new RPCs. Those under way take as long as they like.
  if (options.max_connection_age > Duration::zero()) {
    const auto age = std::chrono::ceil<std::chrono::milliseconds>(options.max_connection_age);
    builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_AGE_MS, static_cast<int>(age.count()));
  }
  builder.SetMaxReceiveMessageSize(kMaxRequestBytes);
  // Large tensors then take fewer frames and fewer reads.
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_FRAME_SIZE, 4 << 20);
  builder.AddChannelArgument(GRPC_ARG_TCP_READ_CHUNK_SIZE, 512 << 10);
  builder.AddChannelArgument(GRPC_ARG_TCP_MIN_READ_CHUNK_SIZE, 64 << 10);
  // Or two servers, each with its own models, would silently share a port.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  // A client that vanishes without closing its connection must not hold its buffers for ever.
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, 30'000);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, 5'000);
}

class RunningServer final : public GrpcServer {
 public:
  RunningServer(const GrpcOptions& options, const Services& services)
      : addresses_(options.addresses),
        context_{services, open_streams_, replies_, options.allow_cuda_ipc} {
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
    builder.RegisterService(&service_);
    for (const ServiceMaker& make : options.other_services) {
      builder.RegisterService(other_services_.emplace_back(make(context_)).get());
    }
    std::vector<HostPort> bound(addresses_.size());
    std::vector<std::string> socket_paths;
    for (size_t i = 0; i < addresses_.size(); ++i) {
      const std::optional<std::string> path = UnixPathOf(addresses_[i]);
      // gRPC would take over the socket of a running server.
      if (path && SomeoneListensAt(*path)) return CannotListenError(addresses_[i]);
      if (path) {
        socket_paths.push_back(*path);
      } else {
        SW_ASSIGN_OR_RETURN(bound[i], HostPort::Parse(addresses_[i]));
      }
      builder.AddListeningPort(addresses_[i], path ? credentials_.for_unix : credentials_.for_tcp,
                               &bound[i].port);
    }
    SW_RETURN_IF_ERROR(ListenWithMode(socket_paths, security.socket_mode, [&] {
      server_ = builder.BuildAndStart();
      return server_ ? absl::OkStatus() : CannotListenError(absl::StrJoin(addresses_, " or "));
    }));
    server_->GetHealthCheckService()->SetServingStatus(Generated::service_full_name(), true);
    for (size_t i = 0; i < addresses_.size(); ++i) {
      if (!bound[i].host.empty()) addresses_[i] = bound[i].ToString();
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
  OpenStreams open_streams_;
  const RpcContext context_;
  Service service_{context_};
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
