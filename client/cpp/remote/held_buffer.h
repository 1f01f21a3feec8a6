// Buffers on the server, and moving bytes to and from them over several connections.
#ifndef SIDEWARP_CLIENT_CPP_REMOTE_HELD_BUFFER_H_
#define SIDEWARP_CLIENT_CPP_REMOTE_HELD_BUFFER_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <stop_token>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "client/cpp/call.h"
#include "client/cpp/remote/connection.h"

namespace sidewarp::v1 {
class HoldBufferRequest;
}

namespace sidewarp::internal {

// The buffer lasts until `release` is stopped or `deadline` passes. `on_granted` gets its id or
// the refusal. `on_lost`, which may be null, is told when a granted buffer is gone.
void HoldBuffer(const Connection& connection, const v1::HoldBufferRequest& request,
                Deadline deadline, const std::stop_token& release,
                absl::AnyInvocable<void(absl::StatusOr<uint64_t>)> on_granted,
                absl::AnyInvocable<void()> on_lost = nullptr);

using Connections = std::vector<std::unique_ptr<Connection>>;

// Upload sends the tensors of placed inputs, and Download fills the destinations of placed outputs.
// Once `on_done` runs, neither touches borrowed memory again. A failure requests `stop`.
struct Transfer {
  const Connections& connections;
  std::span<Operand* const> operands;
  Deadline deadline;
  std::stop_source stop;
  Connection::OnDone on_done;
};
void Upload(Transfer transfer);
void Download(Transfer transfer);

}  // namespace sidewarp::internal

#endif  // SIDEWARP_CLIENT_CPP_REMOTE_HELD_BUFFER_H_
