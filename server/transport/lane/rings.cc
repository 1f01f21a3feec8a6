#include "server/transport/lane/rings.h"

#include <tuple>

#include "absl/strings/escaping.h"
#include "server/base/errors.h"
#include "server/transport/pending_call.h"

namespace sidewarp::server {
namespace {

void ShrinkToFit(v1::CallResponse& response, size_t room) {
  constexpr size_t kEnvelopeBytes = 64;
  if (!response.has_error()) {
    return EncodeError(
        Invalid("the reply has ", response.ByteSizeLong(), " bytes; the request's room has ", room),
        *response.mutable_error());
  }
  // Escaped first, so that the cut cannot split a character.
  response.mutable_error()->set_message(
      absl::CHexEscape(response.error().message()).substr(0, room - kEnvelopeBytes));
}

}  // namespace

absl::StatusOr<lane::Entry> Rings::Read(std::string& message) {
  const uint32_t requests = header().requests;
  if (requests - read_ - 1 >= lane::kRingEntries - (read_ - written_)) {
    return Invalid("the request counter is ", requests, " after ", read_, " requests and ",
                   written_, " completions; it must not fall, nor lead by more than ",
                   lane::kRingEntries);
  }
  const lane::Entry entry = header().request_ring[read_ % lane::kRingEntries].Load();
  if (entry.room < lane::kMinRoom || entry.room > lane::kMaxRoom || entry.size > entry.room ||
      entry.offset < sizeof(lane::Header) || entry.offset > memory_.size() ||
      entry.room > memory_.size() - entry.offset) {
    return Invalid("a request has offset ", entry.offset, ", size ", entry.size, " and room ",
                   entry.room,
                   "; the room must hold the message, lie in the tensor space and have from ",
                   lane::kMinRoom, " to ", lane::kMaxRoom, " bytes");
  }
  message.assign(reinterpret_cast<const char*>(&memory_[entry.offset]), entry.size);
  ++read_;
  return entry;
}

void Rings::Write(const lane::Entry& request, v1::CallResponse& response) {
  size_t size = response.ByteSizeLong();
  if (size > request.room) {
    ShrinkToFit(response, request.room);
    size = response.ByteSizeLong();
  }
  std::ignore = response.SerializeWithCachedSizesToArray(
      reinterpret_cast<uint8_t*>(&memory_[request.offset]));
  header().completion_ring[written_++ % lane::kRingEntries].Store(
      {.offset = request.offset, .size = static_cast<uint32_t>(size), .room = request.room});
}

bool Rings::Publish() {
  if (published_ == written_) return false;
  header().completions = published_ = written_;
  return true;
}

}  // namespace sidewarp::server
