// A method of a Cluster, as a call that its caller does not wait for.
#ifndef SIDEWARP_CLIENT_CPP_CLUSTER_CLUSTER_CALL_H_
#define SIDEWARP_CLIENT_CPP_CLUSTER_CLUSTER_CALL_H_

#include <memory>
#include <type_traits>
#include <utility>

#include "client/cpp/call.h"
#include "client/cpp/cluster/cluster.h"
#include "client/cpp/write_calls.h"

namespace sidewarp::internal {

class Errand {
 public:
  virtual ~Errand() = default;
  // Blocks, and leaves the result in the call without finishing it.
  virtual absl::Status Run(Cluster& cluster, const CallOptions& options) = 0;
};

template <class Request, class Outcome>
class ClusterCall final : public CallFor<Outcome>, public Errand {
 public:
  using Method = absl::StatusOr<Outcome> (Cluster::*)(const Request&, const CallOptions&);

  ClusterCall(Method method, Request request) : method_(method), request_(std::move(request)) {
    if constexpr (kWrites) {
      if (!request_.token) request_.token = NewWriteToken();
    }
  }

  absl::Status Run(Cluster& cluster, const CallOptions& options) override {
    absl::StatusOr<Outcome> outcome = (cluster.*method_)(request_, options);
    if (outcome.ok()) this->result() = std::move(*outcome);
    return outcome.status();
  }

 private:
  static constexpr bool kWrites = std::is_same_v<Outcome, WriteResult>;

  // Its parts travel; it never does.
  void EncodeKind(v1::CallRequest& /*message*/) const override {}
  absl::Status DecodeKind(const v1::CallResponse& /*message*/) override { return absl::OkStatus(); }

  // A write that ends before it has run gives its token too.
  bool Conclude(const absl::Status& status) override {
    if constexpr (kWrites) {
      if (!status.ok() && !TokenToRetry(status)) {
        this->Finish(WithToken(status, *request_.token));
        return false;
      }
    }
    return true;
  }

  const Method method_;
  Request request_;
};

template <class Request, class Result>
auto NewClusterCall(absl::StatusOr<Result> (Cluster::*method)(const Request&, const CallOptions&),
                    Request request) {
  return std::make_unique<ClusterCall<Request, Result>>(method, std::move(request));
}

}  // namespace sidewarp::internal

#endif  // SIDEWARP_CLIENT_CPP_CLUSTER_CLUSTER_CALL_H_
