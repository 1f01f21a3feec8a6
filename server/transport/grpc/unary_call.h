// What the unary RPCs of all services share.
#ifndef SIDEWARP_SERVER_TRANSPORT_GRPC_UNARY_CALL_H_
#define SIDEWARP_SERVER_TRANSPORT_GRPC_UNARY_CALL_H_

#include <chrono>

#include "grpcpp/server_context.h"
#include "server/transport/grpc/reactors.h"
#include "server/transport/pending_call.h"

namespace sidewarp::server {

inline grpc::ServerUnaryReactor* FinishNow(grpc::CallbackServerContext* rpc,
                                           const absl::Status& status) {
  grpc::ServerUnaryReactor* reactor = rpc->DefaultReactor();
  reactor->Finish(ToGrpc(status));
  return reactor;
}

// It goes without a reactor of its own, whose OnDone would cost each call a change of thread.
template <class Pending, class Response>
class UnaryCall final : public Pending {
 public:
  UnaryCall(const RpcContext& context, const grpc::CallbackServerContext& rpc,
            grpc::ServerUnaryReactor* reactor, Response& response)
      : Pending(context.services),
        replies_(context.replies),
        rpc_(rpc),
        reactor_(*reactor),
        response_(response) {}

  bool cancelled() const override { return rpc_.IsCancelled(); }

  void AnswerAndDelete() {
    reactor_.Finish(ToGrpc(this->Reply(response_)));
    delete this;
  }

 private:
  void OnFinished() override {
    replies_.Post([this] { AnswerAndDelete(); });
  }

  ReplyQueue& replies_;
  const grpc::CallbackServerContext& rpc_;
  grpc::ServerUnaryReactor& reactor_;
  Response& response_;
};

// `Pending` is a PendingCall that admits a Request and replies with a Response.
template <class Pending = PendingCall, class Request, class Response>
grpc::ServerUnaryReactor* StartUnaryCall(const RpcContext& context,
                                         grpc::CallbackServerContext& rpc, Request& request,
                                         Response& response) {
  grpc::ServerUnaryReactor* reactor = rpc.DefaultReactor();
  auto* call = new UnaryCall<Pending, Response>(context, rpc, reactor, response);
  call->Admit(request, {.buffers = context.services.buffers},
              DeadlineAfter(Clock::now(), rpc.deadline() - std::chrono::system_clock::now()));
  if (call->SubmitAndStay()) call->AnswerAndDelete();
  return reactor;
}

}  // namespace sidewarp::server

#endif  // SIDEWARP_SERVER_TRANSPORT_GRPC_UNARY_CALL_H_
