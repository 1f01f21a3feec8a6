// Many calls on one stream, with back-pressure: the Call RPC, and those of other protocols.
#ifndef SIDEWARP_SERVER_TRANSPORT_GRPC_CALL_STREAM_H_
#define SIDEWARP_SERVER_TRANSPORT_GRPC_CALL_STREAM_H_

#include <deque>
#include <list>
#include <memory>
#include <optional>
#include <type_traits>
#include <utility>

#include "server/transport/grpc/parse_request.h"
#include "server/transport/grpc/reactors.h"
#include "server/transport/pending_call.h"
#include "sidewarp/arena_message.h"
#include "sidewarp/mutex.h"

namespace sidewarp::server {

enum class AnswerOrder : uint8_t { kAsFinished, kAsAsked };

// `Pending` is a PendingCall that admits a Request and replies with a Response.
template <class Pending, class Request, class Response, AnswerOrder kOrder>
class CallStream final : public grpc::ServerBidiReactor<grpc::ByteBuffer, Response>,
                         public OpenStreams::Stream {
 public:
  CallStream(const RpcContext& context, std::shared_ptr<const Grant> grant, CountLimit::Place place)
      : context_(context), grant_(std::move(grant)), place_(std::move(place)) {}

  void Begin() {
    const MutexLock lock(mutex_);
    Advance();
  }

  void Drain() override { End(StoppingStatus()); }

  void OnReadDone(bool ok) override {
    if (!ok) return End(grpc::Status::OK);
    if (const absl::Status parsed = ParseRequest(bytes_, context_.services.limits, *request_);
        !parsed.ok()) {
      return End(ToGrpc(parsed));
    }
    Call* call = nullptr;
    {
      const MutexLock lock(mutex_);
      if (ending_) return;
      call = &calls_.emplace_front(*this);
      call->position = calls_.begin();
      if constexpr (kOrder == AnswerOrder::kAsAsked) in_line_.push_back(call);
    }
    // Outside the lock, as it may copy megabytes.
    call->Admit(*request_, {.buffers = context_.services.buffers, .grant = grant_.get()});
    {
      const MutexLock lock(mutex_);
      if constexpr (std::is_same_v<Request, v1::CallRequest>) {
        if (request_->has_cancel()) CancelCalls(request_->cancel().id());
      }
      if (broken_) call->Cancel();
      request_.Reset();
      call->held_bytes = call->bytes();
      held_bytes_ += call->held_bytes;
      reading_ = false;
      Advance();
    }
    if (call->SubmitAndStay()) call->Answer();
  }

  void OnWriteDone(bool ok) override {
    if (!ok) OnCancel();
    const MutexLock lock(mutex_);
    writing_ = false;
    RetireOldestAnswer();
    Advance();
  }

  void OnCancel() override {
    const MutexLock lock(mutex_);
    broken_ = true;
    ending_ = grpc::Status::CANCELLED;
    for (Call& call : calls_) call.Cancel();
    Advance();
  }

  void OnDone() override {
    {
      const MutexLock wait_for_the_finishing_thread(mutex_);
    }
    context_.open_streams.Remove(this);
  }

 private:
  struct Call final : Pending {
    explicit Call(CallStream& stream) : Pending(stream.context_.services), stream(stream) {}

    void OnFinished() override {
      stream.context_.replies.Post([this] { Answer(); });
    }
    void Answer() {
      this->Reply(response);
      stream.Answer(*this);
    }

    CallStream& stream;
    std::list<Call>::iterator position;
    size_t held_bytes = 0;
    bool answered = false;
    Response response;
  };

  void CancelCalls(uint64_t id) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    for (Call& call : calls_) {
      if (call.id() == id) call.Cancel();
    }
  }

  void Answer(Call& call) {
    const MutexLock lock(mutex_);
    if constexpr (kOrder == AnswerOrder::kAsFinished) {
      answered_.push_back(&call);
    } else {
      call.answered = true;
      for (; !in_line_.empty() && in_line_.front()->answered; in_line_.pop_front()) {
        answered_.push_back(in_line_.front());
      }
    }
    Advance();
  }

  void End(const grpc::Status& status) {
    const MutexLock lock(mutex_);
    if (!ending_) ending_ = status;
    Advance();
  }

  void RetireOldestAnswer() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    held_bytes_ -= answered_.front()->held_bytes;
    calls_.erase(answered_.front()->position);
    answered_.pop_front();
  }

  // Starts whatever can start. gRPC runs no reaction inside these calls, so the lock is safe, and
  // it keeps anything from starting after Finish.
  void Advance() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    while (broken_ && !writing_ && !answered_.empty()) RetireOldestAnswer();
    if (!writing_ && !answered_.empty()) {
      writing_ = true;
      grpc::WriteOptions options;
      if (answered_.size() > 1) options.set_buffer_hint();  // The last one flushes them all.
      this->StartWrite(&answered_.front()->response, options);
    }
    const Limits& limits = context_.services.limits;
    if (!ending_ && !reading_ && calls_.size() < limits.unanswered_calls &&
        held_bytes_ < limits.unanswered_bytes) {
      reading_ = true;
      this->StartRead(&bytes_);
    }
    if (ending_ && calls_.empty() && !std::exchange(finished_, true)) this->Finish(*ending_);
  }

  const RpcContext& context_;
  const std::shared_ptr<const Grant> grant_;  // May be null.
  const CountLimit::Place place_;

  // The one read in progress has both.
  grpc::ByteBuffer bytes_;
  ArenaMessage<Request> request_;

  Mutex mutex_;
  std::list<Call> calls_ ABSL_GUARDED_BY(mutex_);  // From being read until their answer is written.
  std::deque<Call*> in_line_ ABSL_GUARDED_BY(mutex_);  // For kAsAsked: those not yet in answered_.
  std::deque<Call*> answered_ ABSL_GUARDED_BY(mutex_);
  size_t held_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  bool reading_ ABSL_GUARDED_BY(mutex_) = false;
  bool writing_ ABSL_GUARDED_BY(mutex_) = false;
  bool broken_ ABSL_GUARDED_BY(mutex_) = false;  // Nobody will read the answers.
  bool finished_ ABSL_GUARDED_BY(mutex_) = false;
  std::optional<grpc::Status> ending_ ABSL_GUARDED_BY(mutex_);
};

// The reactor frees itself when its RPC is done.
template <class Pending, class Request, class Response, AnswerOrder kOrder>
grpc::ServerBidiReactor<grpc::ByteBuffer, Response>* StartCallStream(
    const RpcContext& context, std::shared_ptr<const Grant> grant) {
  absl::StatusOr<CountLimit::Place> place = context.streams.Take();
  if (!place.ok())
    return Refuse<grpc::ServerBidiReactor<grpc::ByteBuffer, Response>>(place.status());
  const auto stream = std::make_shared<CallStream<Pending, Request, Response, kOrder>>(
      context, std::move(grant), *std::move(place));
  stream->Begin();
  context.open_streams.Add(stream);
  return stream.get();
}

}  // namespace sidewarp::server

#endif  // SIDEWARP_SERVER_TRANSPORT_GRPC_CALL_STREAM_H_
