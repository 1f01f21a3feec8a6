#include "client/cpp/remote/call_stream.h"

#include <utility>

#include "sidewarp/arena_message.h"
#include "sidewarp/v1/call.pb.h"

namespace sidewarp::internal {

std::shared_ptr<CallStream> CallStream::Open(const Connection& connection) {
  auto stream = std::make_shared<CallStream>();
  const std::weak_ptr<CallStream> weak = stream;
  stream->writer_ = connection.Stream<v1::CallResponse>(
      {.method = "Call", .stop = stream->stop_.get_token()},
      [weak](const v1::CallResponse& answer) {
        if (const auto self = weak.lock()) self->OnAnswer(answer);
      },
      [weak](const absl::Status& status) {
        if (const auto self = weak.lock()) self->OnDone(status);
      });
  return stream;
}

bool CallStream::is_open() const {
  const MutexLock lock(mutex_);
  return failure_.ok();
}

void CallStream::Send(Call& call) {
  const uint64_t id = ++last_id_;
  const auto request = std::make_shared_for_overwrite<ArenaMessage<v1::CallRequest>>();
  call.Encode(id, **request);
  absl::Status failure;
  {
    const MutexLock lock(mutex_);
    call.Attach(weak_from_this(), id);
    failure = call.cancelled() ? CancelledError() : failure_;
    if (failure.ok()) {
      Unanswered& unanswered = calls_[id];
      unanswered.call = &call;
      if (call.deadline() != kNever) {
        unanswered.timer = std::make_unique<Timer>(call.deadline(), [weak = weak_from_this(), id] {
          const auto self = weak.lock();
          if (Call* late = self ? self->Take(id) : nullptr) late->Finish(TimedOutError());
        });
      }
    }
  }
  if (!failure.ok()) return call.Finish(std::move(failure));
  writer_->Write({request, request->get()});
}

void CallStream::Cancel(uint64_t ticket) {
  Call* call = Take(ticket);
  if (call == nullptr) return;
  auto request = std::make_unique<v1::CallRequest>();
  request->set_id(++last_id_);
  request->mutable_cancel()->set_id(ticket);
  writer_->Write(std::move(request));
  RunSoon([call] { call->Finish(CancelledError()); });
}

Call* CallStream::Take(uint64_t id) {
  const MutexLock lock(mutex_);
  const auto node = calls_.extract(id);
  return node.empty() ? nullptr : node.mapped().call;
}

void CallStream::OnAnswer(const v1::CallResponse& answer) {
  if (Call* call = Take(answer.id())) call->Finish(call->Decode(answer));
}

void CallStream::OnDone(const absl::Status& status) {
  const absl::Status failure =
      status.ok() ? absl::UnavailableError("the server ended the stream of calls") : status;
  absl::flat_hash_map<uint64_t, Unanswered> calls;
  {
    const MutexLock lock(mutex_);
    failure_ = failure;
    calls.swap(calls_);
  }
  for (const auto& [id, unanswered] : calls) unanswered.call->Finish(failure);
}

}  // namespace sidewarp::internal
