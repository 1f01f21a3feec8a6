// The base of our gRPC services. It takes requests as bytes, and parses them within the limits.
#ifndef SIDEWARP_SERVER_TRANSPORT_GRPC_LIMITED_SERVICE_H_
#define SIDEWARP_SERVER_TRANSPORT_GRPC_LIMITED_SERVICE_H_

#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/log/die_if_null.h"
#include "google/protobuf/descriptor.h"
#include "grpcpp/impl/server_callback_handlers.h"
#include "grpcpp/support/message_allocator.h"
#include "server/transport/grpc/call_stream.h"
#include "server/transport/grpc/credentials.h"
#include "server/transport/grpc/parse_request.h"
#include "server/transport/grpc/reactors.h"
#include "server/transport/grpc/unary_call.h"
#include "sidewarp/arena_message.h"

namespace sidewarp::server {

// A unary RPC's messages, in an arena.
template <class Request, class Response>
struct UnaryMessages final : grpc::MessageHolder<grpc::ByteBuffer, Response> {
  struct Allocator final : grpc::MessageAllocator<grpc::ByteBuffer, Response> {
    grpc::MessageHolder<grpc::ByteBuffer, Response>* AllocateMessages() override {
      return new UnaryMessages;
    }
  };

  UnaryMessages() {
    this->set_request(&bytes);
    this->set_response(google::protobuf::Arena::Create<Response>(parsed->GetArena()));
  }
  void Release() override { delete this; }

  grpc::ByteBuffer bytes;
  ArenaMessage<Request> parsed;
};

// A constructor calls one Serve method for each RPC that never blocks. They do what the generated
// WithCallbackMethod classes do. The others override the generated methods, and get threads.
template <class Generated>
class LimitedService : public Generated::Service {
 protected:
  explicit LimitedService(const RpcContext& context) : context_(context) {}

  const RpcContext& context() const { return context_; }

  // `answer(request, response)` gives the status.
  template <class Request, class Response, class Answer>
  void ServeAtOnce(std::string_view method, const Answer& answer) {
    ServeUnary<Request, Response>(method, [answer](Rpc& rpc, Request& request, Response& response) {
      return FinishNow(&rpc, answer(request, response));
    });
  }

  template <class Request, class Response, class Pending = PendingCall>
  void ServeCall(std::string_view method) {
    ServeUnary<Request, Response>(method, [this](Rpc& rpc, Request& request, Response& response) {
      return StartUnaryCall<Pending>(context_, rpc, request, response);
    });
  }

  template <class Request, class Response, class Pending, AnswerOrder kOrder>
  void ServeCallStream(std::string_view method) {
    Install(method, new grpc::internal::CallbackBidiHandler<Bytes, Response>([this](Rpc* rpc) {
              return StartCallStream<Pending, Request, Response, kOrder>(
                  context_, GrantOf(context_.services, *rpc));
            }));
  }

  template <class Request, class Response>
  void ServeDownload(std::string_view method,
                     grpc::ServerWriteReactor<Response>* (*start)(const RpcContext&,
                                                                  const Request&)) {
    const auto handle = [this, start](Rpc*, const Bytes* bytes) {
      Request request;
      const absl::Status parsed = ParseRequest(const_cast<Bytes&>(*bytes), limits(), request);
      if (!parsed.ok()) return Refuse<grpc::ServerWriteReactor<Response>>(parsed);
      return start(context_, request);
    };
    Install(method, new grpc::internal::CallbackServerStreamingHandler<Bytes, Response>(handle));
  }

  // The reactor parses each message, and leaves the response empty.
  template <class Response>
  void ServeUpload(std::string_view method,
                   grpc::ServerReadReactor<grpc::ByteBuffer>* (*start)(const RpcContext&)) {
    Install(method, new grpc::internal::CallbackClientStreamingHandler<Bytes, Response>(
                        [this, start](Rpc*, Response*) { return start(context_); }));
  }

 private:
  using Bytes = grpc::ByteBuffer;
  using Rpc = grpc::CallbackServerContext;

  const Limits& limits() const { return context_.services.limits; }

  template <class Request, class Response, class Start>
  void ServeUnary(std::string_view method, const Start& start) {
    using Messages = UnaryMessages<Request, Response>;
    auto* handler = new grpc::internal::CallbackUnaryHandler<Bytes, Response>(
        [this, start](Rpc* rpc, const Bytes*, Response* response) {
          auto& messages = *static_cast<Messages*>(rpc->GetRpcAllocatorState());
          const absl::Status parsed = ParseRequest(messages.bytes, limits(), *messages.parsed);
          return parsed.ok() ? start(*rpc, *messages.parsed, *response) : FinishNow(rpc, parsed);
        });
    const auto allocator = std::make_shared<typename Messages::Allocator>();
    handler->SetMessageAllocator(allocator.get());
    allocators_.push_back(allocator);
    Install(method, handler);
  }

  // Takes over `handler`.
  void Install(std::string_view method, grpc::internal::MethodHandler* handler) {
    const google::protobuf::ServiceDescriptor* service =
        ABSL_DIE_IF_NULL(google::protobuf::DescriptorPool::generated_pool()->FindServiceByName(
            Generated::service_full_name()));
    this->MarkMethodCallback(ABSL_DIE_IF_NULL(service->FindMethodByName(method))->index(), handler);
  }

  const RpcContext& context_;
  std::vector<std::shared_ptr<void>> allocators_;
};

}  // namespace sidewarp::server

#endif  // SIDEWARP_SERVER_TRANSPORT_GRPC_LIMITED_SERVICE_H_
