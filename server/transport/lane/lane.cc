#include "server/transport/lane/lane.h"

#include <sys/socket.h>

#include <utility>

#include "absl/log/log.h"

namespace sidewarp::server {

Lane::Lane(const Services& services, std::shared_ptr<FileDescriptor> socket,
           std::shared_ptr<Buffer> memory, absl::AnyInvocable<void(Call&)> on_finished)
    : services_(services),
      socket_(std::move(socket)),
      origin_{.buffers = services.buffers, .lane = std::move(memory), .max_reply_bytes = 0},
      on_finished_(std::move(on_finished)),
      rings_(origin_.lane->bytes()) {}

Lane::~Lane() { shutdown(socket(), SHUT_RDWR); }

bool Lane::ReadRequests() {
  constexpr int kTurn = 16;  // Then the other lanes, and the answers, have theirs.
  int count = 0;
  for (; count < kTurn && HasRequest(); ++count) {
    const absl::StatusOr<lane::Entry> entry = rings_.Read(message_);
    if (entry.ok()) {
      Start(*entry);
    } else {
      LOG_EVERY_N_SEC(WARNING, 1) << "closing a lane: " << entry.status().message();
      Abort();
    }
  }
  return count > 0;
}

void Lane::Start(const lane::Entry& entry) {
  if (free_calls_.empty()) free_calls_.push_back(&calls_.emplace_back(*this));
  Call& call = *free_calls_.back();
  free_calls_.pop_back();
  call.entry = entry;

  auto& request = *google::protobuf::Arena::Create<v1::CallRequest>(&arena_);
  if (!request.ParseFromString(message_)) request.clear_kind();
  call.Admit(request, origin_);
  call.Submit();
  if (request.has_cancel()) {
    for (Call& other : calls_) {
      if (other.id() == request.cancel().id()) other.Cancel();
    }
  }
  arena_.Reset();
}

void Lane::Answer(Call& call) {
  auto& response = *google::protobuf::Arena::Create<v1::CallResponse>(&arena_);
  call.Reply(response);
  rings_.Write(call.entry, response);
  free_calls_.push_back(&call);
  arena_.Reset();
}

void Lane::Publish() {
  if (rings_.Publish()) WakeIfSleeping(rings_.header().client_sleeps, socket());
}

void Lane::Abort() {
  StopReading();
  for (Call& call : calls_) call.Cancel();
}

}  // namespace sidewarp::server
