#include "client/cpp/remote/grpc_route.h"

#include <cstdlib>
#include <utility>

#include "client/cpp/remote/addresses.h"
#include "client/cpp/remote/exchange.h"

namespace sidewarp::internal {
namespace {

// A larger call would hold up those behind it on the stream.
constexpr size_t kMostStreamedBytes = size_t{256} << 10;
// From here on, several connections make up for the round trips that a held buffer costs.
constexpr size_t kLeastBulkCallBytes = size_t{4} << 20;

// glibc gives freed memory back to the system, and faulting gRPC's read buffers in again slows a
// transfer by a fifth. It stops doing so below twice the largest block that has been freed. That
// nudge, unlike mallopt, leaves alone a program that has chosen its own settings.
void TeachMallocToKeepBuffers() {
  void* volatile block = std::malloc(size_t{30} << 20);
  std::free(block);
}

}  // namespace

absl::Status NeedsOneServerError() {
  return absl::FailedPreconditionError("a call of 4 MiB or more needs the address of one server");
}

GrpcRoute::GrpcRoute(std::string address, const ClientOptions& options)
    : address_(std::move(address)), options_(options), balanced_(IsBalancedName(address_)) {}

void GrpcRoute::Send(Call& call) {
  size_t bytes = call.request_padding() + call.reply_padding();
  for (const Operand& operand : call.operands()) bytes += operand.placement ? 0 : operand.size;
  if (balanced_ && bytes >= kLeastBulkCallBytes) return call.Finish(NeedsOneServerError());
  // A stream would keep to one replica.
  if (bytes <= kMostStreamedBytes && !balanced_ && options_.transport != Transport::kUnary) {
    return OpenStream()->Send(call);
  }
  SendAsRpc(call, connection(), bytes >= kLeastBulkCallBytes ? &bulk_connections() : nullptr);
}

const Connection& GrpcRoute::connection() {
  std::call_once(made_connection_,
                 [&] { connection_ = std::make_unique<Connection>(address_, options_); });
  return *connection_;
}

const Connections& GrpcRoute::bulk_connections() {
  std::call_once(made_bulk_connections_, [&] {
    TeachMallocToKeepBuffers();
    for (int i = 0; i < options_.bulk_connections; ++i) {
      bulk_connections_.push_back(connection().NewTwin());
    }
  });
  return bulk_connections_;
}

std::shared_ptr<CallStream> GrpcRoute::OpenStream() {
  const MutexLock lock(mutex_);
  if (stream_ == nullptr || !stream_->is_open()) stream_ = CallStream::Open(connection());
  return stream_;
}

}  // namespace sidewarp::internal
