#include "server/transport/lane/lane.h"

#include <sys/socket.h>

#include <utility>

#include "absl/log/log.h"

namespace sidewarp::server {

Lane::Lane(const Services& services, std::shared_ptr<FileDescriptor> socket,
           std::shared_ptr<Buffer> memory, std::shared_ptr<const Grant> grant,
           absl::AnyInvocable<void(Call&)> on_finished)
    : services_(services),
      socket_(std::move(socket)),
      grant_(std::move(grant)),
      origin_{.buffers = services.buffers,
              .lane = std::move(memory),
              .max_reply_bytes = 0,
              .grant = grant_.get()},
      on_finished_(std::move(on_finished)),
      rings_(origin_.lane->bytes()) {}

Lane::~Lane() { shutdown(socket(), SHUT_RDWR); }

bool Lane::ReadRequests(absl::FunctionRef<bool()> needed) {
  constexpr int kTurn = 16;  // Then the other lanes, and the answers, have theirs.
  int count = 0;
  for (; count < kTurn && HasRequest(); ++count) {
    const absl::StatusOr<lane::Entry> entry = rings_.Read(message_);
    if (entry.ok()) {
      Start(*entry, needed);
    } else {
      LOG_EVERY_N_SEC(WARNING, 1) << "closing a lane: " << entry.status().message();
      Abort();
    }
  }
  return count > 0;
}

// Clearing the envelope would free the request's strings and messages; clearing the request itself
// keeps them for the next of its kind.
void Lane::Parse() {
  if (request_.has_lookup()) {
    request_.mutable_lookup()->Clear();
  } else if (request_.has_attend_kv_cache()) {
    request_.mutable_attend_kv_cache()->Clear();
  } else {
    request_.clear_kind();
  }
  request_.clear_id();
  request_.clear_timeout_nanos();
  request_.mutable_unknown_fields()->Clear();
  const bool parsed = request_.MergeFromString(message_);
  const v1::LookupRequest& lookup = request_.lookup();
  const v1::AttendKvCacheRequest& attend = request_.attend_kv_cache();
  const bool left_over =
      (request_.has_lookup() && lookup.model().empty() && lookup.ByteSizeLong() == 0) ||
      (request_.has_attend_kv_cache() && attend.steps().empty() && attend.ByteSizeLong() == 0);
  if (!parsed || left_over) request_.clear_kind();
}

void Lane::Start(const lane::Entry& entry, absl::FunctionRef<bool()> needed) {
  if (free_calls_.empty()) free_calls_.push_back(&calls_.emplace_back(*this));
  Call& call = *free_calls_.back();
  free_calls_.pop_back();
  call.entry = entry;

  Parse();
  call.Admit(request_, origin_);
  if (request_.has_cancel()) {
    for (Call& other : calls_) {
      if (other.id() == request_.cancel().id()) other.Cancel();
    }
  }
  constexpr size_t kKeptBytes = size_t{32} << 10;  // Parsed, it can be some thirty times that.
  if (message_.size() > kKeptBytes) v1::CallRequest().Swap(&request_);
  if (calls_.size() - free_calls_.size() > 1 || needed()) return call.Submit();
  if (!call.SubmitAndStay(needed)) return;
  Answer(call);
  Publish();
}

void Lane::Answer(Call& call) {
  call.Reply(*response_);
  rings_.Write(call.entry, *response_);
  free_calls_.push_back(&call);
  response_.Reset();
}

void Lane::Publish() {
  if (rings_.Publish()) WakeIfSleeping(rings_.header().client_sleeps, socket());
}

void Lane::Abort() {
  StopReading();
  for (Call& call : calls_) call.Cancel();
}

}  // namespace sidewarp::server
