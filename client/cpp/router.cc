#include "client/cpp/router.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_format.h"
#include "sidewarp/lane_layout.h"
#include "sidewarp/unix_socket.h"

namespace sidewarp::internal {

constexpr auto kPauseAfterRefusal = std::chrono::seconds(2);

Router::Router(std::string address, const ClientOptions& options, std::shared_ptr<Route> grpc)
    : address_(std::move(address)),
      options_(options),
      socket_path_(UnixPathOf(address_)),
      grpc_(std::move(grpc)) {}

Router::~Router() {
  if (lane_ != nullptr) lane_->Close();
}

void Router::Send(Call& call) {
  if (call.avoids_lane()) return grpc_->Send(call);
  const absl::StatusOr<std::shared_ptr<Lane>> lane = LaneToUse(call.deadline());
  if (!lane.ok()) return call.Finish(lane.status());
  if (*lane == nullptr) return grpc_->Send(call);
  (*lane)->Send(call);
}

std::shared_ptr<Lane> Router::OpenLane() const {
  const MutexLock lock(mutex_);
  return lane_ != nullptr && lane_->is_open() ? lane_ : nullptr;
}

absl::StatusOr<std::shared_ptr<Lane>> Router::LaneToUse(Deadline deadline) {
  const bool insists = options_.transport == Transport::kLane;
  if (!insists && (options_.transport != Transport::kAuto || !socket_path_)) return nullptr;
  if (!socket_path_) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "the address is '%s'; the lane needs a unix socket, as in unix:PATH", address_));
  }
  {
    MutexLock lock(mutex_);
    while (opening_) {
      if (!lock.WaitUntil(opened_, deadline)) return TimedOutError();
    }
    if (lane_ != nullptr && lane_->is_open()) return lane_;
    if (!HasPassed(next_attempt_)) return nullptr;
    opening_ = true;
  }
  absl::StatusOr<std::shared_ptr<Lane>> lane =
      Lane::Open(*socket_path_ + std::string(lane::kSocketSuffix), options_,
                 std::min(deadline, DeadlineAfter(options_.connect_timeout)));
  const bool use_grpc = !lane.ok() && !insists && SomeoneListensAt(*socket_path_);

  std::shared_ptr<Lane> closed;  // Destroyed outside the lock.
  const MutexLock lock(mutex_);
  closed = std::exchange(lane_, lane.value_or(nullptr));
  opening_ = false;
  opened_.notify_all();
  if (!use_grpc) return lane;
  next_attempt_ = Clock::now() + kPauseAfterRefusal;
  return nullptr;
}

}  // namespace sidewarp::internal
