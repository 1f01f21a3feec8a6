// The RPCs on buffers, and what all of gRPC's handlers share. It includes gRPC, so it is for the
// files of services alone.
#ifndef SIDEWARP_SERVER_TRANSPORT_GRPC_REACTORS_H_
#define SIDEWARP_SERVER_TRANSPORT_GRPC_REACTORS_H_

#include <memory>
#include <string>

#include "absl/status/status.h"
#include "grpcpp/support/byte_buffer.h"
#include "grpcpp/support/server_callback.h"
#include "grpcpp/support/status.h"
#include "server/security/grant.h"
#include "server/transport/count_limit.h"
#include "server/transport/grpc/open_streams.h"
#include "server/transport/grpc/reply_queue.h"
#include "server/transport/services.h"
#include "sidewarp/v1/buffer.pb.h"
#include "sidewarp/v1/call.pb.h"

namespace sidewarp::server {

struct RpcContext {
  const Services& services;
  OpenStreams& open_streams;
  ReplyQueue& replies;
  CountLimit& streams;
  CountLimit& held_buffers;
  bool allow_cuda_ipc = false;
};

inline grpc::Status ToGrpc(const absl::Status& status) {
  return {static_cast<grpc::StatusCode>(status.code()), std::string(status.message())};
}

inline grpc::Status StoppingStatus() { return {grpc::UNAVAILABLE, "the server is stopping"}; }

// Each reactor frees itself when its RPC is done.
template <class Reactor>
Reactor* Refuse(const absl::Status& why) {
  struct Refusal final : Reactor {
    void OnDone() override { delete this; }
  };
  Reactor* reactor = new Refusal;
  reactor->Finish(ToGrpc(why));
  return reactor;
}
grpc::ServerWriteReactor<v1::HoldBufferResponse>* StartHoldBuffer(
    const RpcContext& context, const v1::HoldBufferRequest& request);
grpc::ServerReadReactor<grpc::ByteBuffer>* StartWriteBuffer(const RpcContext& context);
grpc::ServerWriteReactor<v1::ReadBufferResponse>* StartReadBuffer(
    const RpcContext& context, const v1::ReadBufferRequest& request);

}  // namespace sidewarp::server

#endif  // SIDEWARP_SERVER_TRANSPORT_GRPC_REACTORS_H_
