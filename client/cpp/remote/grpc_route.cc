#include "client/cpp/remote/grpc_route.h"

#include <stop_token>
#include <utility>
#include <vector>

#include "sidewarp/v1/buffer.pb.h"
#include "sidewarp/v1/call.pb.h"

namespace sidewarp::internal {
namespace {

// A larger call would hold up those behind it on the stream.
constexpr size_t kMostStreamedBytes = size_t{256} << 10;
// From here on, several connections make up for the round trips that a held buffer costs.
constexpr size_t kLeastBulkCallBytes = size_t{4} << 20;
// Even then, smaller tensors ride in the messages.
constexpr size_t kLeastBulkTensorBytes = size_t{256} << 10;

// One call as an RPC of its own. For a large call, a buffer is held and filled before it and read
// after it.
class Exchange final : public Carrier, public std::enable_shared_from_this<Exchange> {
 public:
  // The call keeps the route alive until it is finished.
  Exchange(GrpcRoute& route, Call& call) : route_(route), call_(call) {}

  void Start(bool bulk) {
    call_.Attach(weak_from_this(), 0);
    if (call_.cancelled()) return Finish(CancelledError());
    size_t size = 0;
    if (bulk) {
      Place(call_.inputs(), uploads_, size);
      Place(call_.outputs(), downloads_, size);
    }
    if (size == 0) return Compute();
    v1::HoldBufferRequest hold;
    hold.set_size(size);
    HoldBuffer(route_.connection(), hold, call_.deadline(), stop_.get_token(),
               [self = shared_from_this()](const absl::StatusOr<uint64_t>& buffer) {
                 buffer.ok() ? self->Fill(*buffer) : self->Finish(buffer.status());
               });
  }

  void Cancel(uint64_t /*ticket*/) override { stop_.request_stop(); }

 private:
  static void Place(std::span<Operand> operands, std::vector<Operand*>& placed, size_t& end) {
    for (Operand& operand : operands) {
      if (operand.placement || operand.size < kLeastBulkTensorBytes) continue;
      operand.placement = Placement{.offset = end, .size = operand.size};
      end += RoundUp(operand.size, kTensorAlignment);
      placed.push_back(&operand);
    }
  }

  Transfer TransferOf(const std::vector<Operand*>& operands, Connection::OnDone on_done) {
    return {.connections = route_.bulk_connections(),
            .operands = {operands.begin(), operands.end()},
            .deadline = call_.deadline(),
            .stop = stop_,
            .on_done = std::move(on_done)};
  }

  void Fill(uint64_t buffer) {
    for (Operand* input : uploads_) input->placement->buffer = buffer;
    for (Operand* output : downloads_) output->placement->buffer = buffer;
    if (uploads_.empty()) return Compute();
    Upload(TransferOf(uploads_, [self = shared_from_this()](absl::Status status) {
      status.ok() ? self->Compute() : self->Finish(std::move(status));
    }));
  }

  void Compute() {
    call_.Encode(0, request_);
    if (request_.has_attention()) {
      Run("Attention", request_.attention(), *response_.mutable_attention());
    } else if (request_.has_lookup()) {
      Run("Lookup", request_.lookup(), *response_.mutable_lookup());
    } else {
      Run("Ping", request_.ping(), *response_.mutable_ping());
    }
  }

  void Run(std::string_view method, const Message& request, Message& response) {
    route_.connection().Unary(
        {.method = method, .deadline = call_.deadline(), .stop = stop_.get_token()}, request,
        response, [self = shared_from_this()](absl::Status status) {
          status.ok() ? self->Fetch() : self->Finish(std::move(status));
        });
  }

  void Fetch() {
    absl::Status status = call_.Decode(response_);
    if (!status.ok() || downloads_.empty()) return Finish(std::move(status));
    Download(TransferOf(downloads_, [self = shared_from_this()](absl::Status status) {
      self->Finish(std::move(status));
    }));
  }

  void Finish(absl::Status status) {
    stop_.request_stop();  // Lets go of the buffer.
    // When the time is up the server drops the buffer, which can be the first failure to show.
    if (absl::Status interruption = call_.Interruption(); !status.ok() && !interruption.ok()) {
      status = std::move(interruption);
    }
    call_.Finish(std::move(status));
  }

  GrpcRoute& route_;
  Call& call_;
  std::stop_source stop_;
  std::vector<Operand*> uploads_;
  std::vector<Operand*> downloads_;
  v1::CallRequest request_;
  v1::CallResponse response_;
};

}  // namespace

GrpcRoute::GrpcRoute(std::string address, const ClientOptions& options)
    : address_(std::move(address)), options_(options) {}

void GrpcRoute::Send(Call& call) {
  size_t bytes = call.request_padding() + call.reply_padding();
  for (const Operand& operand : call.operands()) bytes += operand.placement ? 0 : operand.size;
  if (bytes <= kMostStreamedBytes && options_.transport != Transport::kUnary) {
    return OpenStream()->Send(call);
  }
  std::make_shared<Exchange>(*this, call)->Start(/*bulk=*/bytes >= kLeastBulkCallBytes);
}

const Connection& GrpcRoute::connection() {
  std::call_once(made_connection_, [&] { connection_ = std::make_unique<Connection>(address_); });
  return *connection_;
}

const Connections& GrpcRoute::bulk_connections() {
  std::call_once(made_bulk_connections_, [&] {
    for (int i = 0; i < options_.bulk_connections; ++i) {
      bulk_connections_.push_back(std::make_unique<Connection>(address_));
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
