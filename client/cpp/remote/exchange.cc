#include "client/cpp/remote/exchange.h"

#include <algorithm>
#include <memory>
#include <optional>
#include <stop_token>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "sidewarp/arena_message.h"
#include "sidewarp/mutex.h"
#include "sidewarp/v1/buffer.pb.h"
#include "sidewarp/v1/call.pb.h"

namespace sidewarp::internal {
namespace {

// Smaller tensors ride in the messages, even those of a large call.
constexpr size_t kLeastBulkTensorBytes = size_t{256} << 10;

// Goes through the steps Hold, Fill, Compute, Fetch and Succeed, each when the last one's RPCs have
// ended. gRPC cannot end an RPC whose bytes are stuck in a socket, so an interrupted call is
// finished without waiting for it, unless it uses the caller's memory.
class Exchange final : public Carrier, public std::enable_shared_from_this<Exchange> {
 public:
  Exchange(Call& call, const Connection& connection, const Connections* bulk)
      : connection_(connection), bulk_(bulk), call_(&call) {}

  void Start() { Advance(&Exchange::Hold, absl::OkStatus()); }

  void Cancel(uint64_t /*ticket*/) override {
    RunSoon([self = shared_from_this()] { self->Interrupt(); });
  }

 private:
  // Returns the call's result, or nothing if it has started RPCs that lead on.
  using Step = std::optional<absl::Status> (Exchange::*)();

  void Advance(Step step, const absl::Status& so_far) {
    std::optional<absl::Status> result = so_far;
    Call* call = nullptr;
    {
      const MutexLock lock(mutex_);
      if (call_ == nullptr) return;
      uses_callers_memory_ = false;
      if (so_far.ok()) result = (this->*step)();
      if (!result) return;
      call = std::exchange(call_, nullptr);
    }
    // When the time is up the server drops the buffer, which can be the first failure to show.
    absl::Status interruption = result->ok() ? absl::OkStatus() : call->Interruption();
    Finish(*call, interruption.ok() ? *std::move(result) : std::move(interruption));
  }

  Connection::OnDone Then(Step step) {
    return [self = shared_from_this(), step](const absl::Status& s) { self->Advance(step, s); };
  }

  void Interrupt() {
    stop_.request_stop();
    Call* call = nullptr;
    {
      const MutexLock lock(mutex_);
      if (call_ == nullptr || uses_callers_memory_) return;
      call = std::exchange(call_, nullptr);
    }
    Finish(*call, call->cancelled() ? CancelledError() : TimedOutError());
  }

  void Finish(Call& call, absl::Status status) {
    stop_.request_stop();  // Lets go of the buffer.
    call.Finish(std::move(status));
  }

  std::optional<absl::Status> Hold() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    call_->Attach(weak_from_this(), 0);
    if (call_->cancelled()) return CancelledError();
    if (call_->deadline() != kNever) {
      timer_.emplace(call_->deadline(), [weak = weak_from_this()] {
        if (const auto self = weak.lock()) self->Interrupt();
      });
    }
    if (bulk_ == nullptr) return Compute();
    Place(call_->inputs(), uploads_);
    Place(call_->outputs(), downloads_);
    if (buffer_size_ == 0) return Compute();
    v1::HoldBufferRequest hold;
    hold.set_size(buffer_size_);
    HoldBuffer(connection_, hold, call_->deadline(), stop_.get_token(),
               [self = shared_from_this()](const absl::StatusOr<uint64_t>& buffer) {
                 self->buffer_ = buffer.value_or(0);
                 self->Advance(&Exchange::Fill, buffer.status());
               });
    return std::nullopt;
  }

  void Place(std::span<Operand> operands, std::vector<Operand*>& placed) {
    for (Operand& operand : operands) {
      if (operand.placement || operand.size < kLeastBulkTensorBytes) continue;
      operand.placement = Placement{.offset = buffer_size_, .size = operand.size};
      buffer_size_ += RoundUp(operand.size, kTensorAlignment);
      placed.push_back(&operand);
    }
  }

  std::optional<absl::Status> Fill() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    for (Operand* input : uploads_) input->placement->buffer = buffer_;
    for (Operand* output : downloads_) output->placement->buffer = buffer_;
    if (uploads_.empty()) return Compute();
    uses_callers_memory_ = std::ranges::any_of(
        uploads_, [](const Operand* input) { return Memory::Of(*input->tensor) == nullptr; });
    Upload({*bulk_, uploads_, call_->deadline(), stop_, Then(&Exchange::Compute)});
    return std::nullopt;
  }

  std::optional<absl::Status> Compute() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    call_->Encode(0, request_);
    if (const size_t size = request_.ByteSizeLong(); size > kMaxMessageBytes) {
      return absl::ResourceExhaustedError(absl::StrFormat(
          "the request has %d bytes; a message may have at most %d", size, kMaxMessageBytes));
    }
    // Each kind of call has an RPC named after its request, and an answer of its field number.
    const auto* asked = v1::CallRequest::descriptor()->FindFieldByNumber(request_.kind_case());
    const auto* answer = v1::CallResponse::descriptor()->FindFieldByNumber(asked->number());
    const std::string_view method = absl::StripSuffix(asked->message_type()->name(), "Request");
    connection_.Unary({method, call_->deadline(), stop_.get_token()},
                      request_.GetReflection()->GetMessage(request_, asked),
                      *response_.GetReflection()->MutableMessage(&response_, answer),
                      Then(&Exchange::Fetch));
    return std::nullopt;
  }

  std::optional<absl::Status> Fetch() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    absl::Status status = call_->Decode(response_);
    if (!status.ok() || downloads_.empty()) return status;
    uses_callers_memory_ = true;
    Download({*bulk_, downloads_, call_->deadline(), stop_, Then(&Exchange::Succeed)});
    return std::nullopt;
  }

  std::optional<absl::Status> Succeed() { return absl::OkStatus(); }

  const Connection& connection_;
  const Connections* const bulk_;
  std::stop_source stop_;
  std::optional<Timer> timer_;
  uint64_t buffer_ = 0;
  size_t buffer_size_ = 0;
  std::vector<Operand*> uploads_;
  std::vector<Operand*> downloads_;
  ArenaMessage<v1::CallRequest> messages_;
  v1::CallRequest& request_ = *messages_;
  v1::CallResponse& response_ =
      *google::protobuf::Arena::Create<v1::CallResponse>(messages_->GetArena());

  Mutex mutex_;
  Call* call_ ABSL_GUARDED_BY(mutex_);  // Null once finished.
  bool uses_callers_memory_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace

void SendAsRpc(Call& call, const Connection& connection, const Connections* bulk) {
  std::make_shared<Exchange>(call, connection, bulk)->Start();
}

}  // namespace sidewarp::internal
