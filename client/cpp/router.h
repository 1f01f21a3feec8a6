// Chooses between the lane and gRPC for each call, and opens a new lane when the last has closed.
#ifndef SIDEWARP_CLIENT_CPP_ROUTER_H_
#define SIDEWARP_CLIENT_CPP_ROUTER_H_

#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "client/cpp/call.h"
#include "client/cpp/lane/lane.h"
#include "client/cpp/ops.h"
#include "sidewarp/mutex.h"
#include "sidewarp/options.h"

namespace sidewarp::internal {

class Router final : public Route {
 public:
  // `grpc` is not used if the options insist on the lane.
  Router(std::string address, const ClientOptions& options, std::shared_ptr<Route> grpc);
  ~Router() override;

  void Send(Call& call) override;

  // The lane, opened if need be. Null if gRPC is to be used instead.
  absl::StatusOr<std::shared_ptr<Lane>> LaneToUse(Deadline deadline);
  // Null unless one is open.
  std::shared_ptr<Lane> OpenLane() const;

  const std::string& address() const { return address_; }
  WidthMemo& widths() { return widths_; }

 private:
  const std::string address_;
  const ClientOptions options_;
  const std::optional<std::string> socket_path_;
  const std::shared_ptr<Route> grpc_;
  WidthMemo widths_;

  mutable Mutex mutex_;
  std::condition_variable opened_;
  std::shared_ptr<Lane> lane_ ABSL_GUARDED_BY(mutex_);
  bool opening_ ABSL_GUARDED_BY(mutex_) = false;
  // After a server has refused a lane, calls use gRPC until then without asking again.
  Deadline next_attempt_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace sidewarp::internal

#endif  // SIDEWARP_CLIENT_CPP_ROUTER_H_
