// The methods of Client that need no gRPC. remote/ has the others.
#include "sidewarp/client.h"

#include <algorithm>

#include "client/cpp/cluster/cluster_call.h"
#include "client/cpp/kv/leases.h"
#include "client/cpp/ops.h"
#include "client/cpp/router.h"
#include "client/cpp/write_calls.h"
#include "sidewarp/status_macros.h"

namespace sidewarp {
namespace {

using internal::AttentionCall;
using internal::Cluster;
using internal::KeptRequest;
using internal::kNever;
using internal::LookupCall;
using internal::NewClusterCall;
using internal::PingCall;
using internal::UpdateCall;
using internal::UpsertCall;

// A call that keeps its request.
template <class Op>
class AsyncCall final : KeptRequest<typename Op::Request>, public Op {
 public:
  template <class... Extras>
  explicit AsyncCall(typename Op::Request request, Extras&... extras)
      : KeptRequest<typename Op::Request>{std::move(request)}, Op(this->kept, extras...) {}
};

}  // namespace

template <class Result>
Future<Result>::Future(std::unique_ptr<internal::CallFor<Result>> call) : call_(std::move(call)) {}

template <class Result>
Future<Result>::Future(Future&& other) noexcept = default;

template <class Result>
Future<Result>& Future<Result>::operator=(Future&& other) noexcept {
  Future replaced(std::move(other));
  call_.swap(replaced.call_);
  return *this;
}

template <class Result>
Future<Result>::~Future() {
  Cancel();
  WaitFor(std::chrono::nanoseconds::max());
}

template <class Result>
absl::StatusOr<Result> Future<Result>::Get() {
  if (call_ == nullptr) return absl::FailedPreconditionError("this Future has been moved from");
  call_->WaitUntil(kNever);
  return call_->TakeResult();
}

template <class Result>
bool Future<Result>::WaitFor(std::chrono::nanoseconds patience) {
  return call_ == nullptr || call_->WaitUntil(internal::DeadlineAfter(patience));
}

template <class Result>
void Future<Result>::Cancel() {
  if (call_ != nullptr) call_->Cancel();
}

template class Future<AttentionResult>;
template class Future<LookupResult>;
template class Future<PingResult>;
template class Future<WriteResult>;

Client::Client(std::shared_ptr<internal::Router> router, std::shared_ptr<internal::GrpcRoute> grpc)
    : address_(router->address()),
      router_(std::move(router)),
      grpc_(std::move(grpc)),
      leases_(std::make_shared<internal::Leases>(router_, address_)) {}

Client::Client(std::string address, std::shared_ptr<Cluster> cluster)
    : address_(std::move(address)), cluster_(std::move(cluster)) {}

absl::StatusOr<AttentionResult> Client::Attention(const AttentionRequest& request,
                                                  const CallOptions& options) const {
  if (cluster_) return cluster_->Attention(request, options);
  return RunCall(AttentionCall(request), router_, options);
}

absl::StatusOr<LookupResult> Client::Lookup(const LookupRequest& request,
                                            const CallOptions& options) const {
  if (cluster_) return cluster_->Lookup(request, options);
  return RunCall(LookupCall(request, router_->widths()), router_, options);
}

absl::StatusOr<PingResult> Client::Ping(const PingRequest& request,
                                        const CallOptions& options) const {
  if (cluster_) return cluster_->Ping(request, options);
  return RunCall(PingCall(request), router_, options);
}

Future<AttentionResult> Client::StartAttention(AttentionRequest request,
                                               const CallOptions& options) const {
  if (cluster_) {
    return StartCall(NewClusterCall(&Cluster::Attention, std::move(request)), cluster_, options);
  }
  return StartCall(std::make_unique<AsyncCall<AttentionCall>>(std::move(request)), router_,
                   options);
}

Future<LookupResult> Client::StartLookup(LookupRequest request, const CallOptions& options) const {
  if (cluster_) {
    return StartCall(NewClusterCall(&Cluster::Lookup, std::move(request)), cluster_, options);
  }
  return StartCall(std::make_unique<AsyncCall<LookupCall>>(std::move(request), router_->widths()),
                   router_, options);
}

Future<PingResult> Client::StartPing(PingRequest request, const CallOptions& options) const {
  if (cluster_) {
    return StartCall(NewClusterCall(&Cluster::Ping, request), cluster_, options);
  }
  return StartCall(std::make_unique<AsyncCall<PingCall>>(request), router_, options);
}

void Client::StartAttention(AttentionRequest request, const CallOptions& options,
                            Callback<AttentionResult> done) const {
  if (cluster_) {
    return StartCall(NewClusterCall(&Cluster::Attention, std::move(request)), cluster_, options,
                     std::move(done));
  }
  StartCall(std::make_unique<AsyncCall<AttentionCall>>(std::move(request)), router_, options,
            std::move(done));
}

void Client::StartLookup(LookupRequest request, const CallOptions& options,
                         Callback<LookupResult> done) const {
  if (cluster_) {
    return StartCall(NewClusterCall(&Cluster::Lookup, std::move(request)), cluster_, options,
                     std::move(done));
  }
  StartCall(std::make_unique<AsyncCall<LookupCall>>(std::move(request), router_->widths()), router_,
            options, std::move(done));
}

absl::StatusOr<WriteResult> Client::Upsert(const UpsertRequest& request,
                                           const CallOptions& options) const {
  if (cluster_) return cluster_->Upsert(request, options);
  return RunCall(UpsertCall(request), router_, options);
}

Future<WriteResult> Client::StartUpsert(UpsertRequest request, const CallOptions& options) const {
  if (cluster_) {
    return StartCall(NewClusterCall(&Cluster::Upsert, std::move(request)), cluster_, options);
  }
  return StartCall(std::make_unique<AsyncCall<UpsertCall>>(std::move(request)), router_, options);
}

absl::StatusOr<WriteResult> Client::Update(const UpdateRequest& request,
                                           const CallOptions& options) const {
  if (cluster_) return cluster_->Update(request, options);
  return RunCall(UpdateCall(request), router_, options);
}

Future<WriteResult> Client::StartUpdate(UpdateRequest request, const CallOptions& options) const {
  if (cluster_) {
    return StartCall(NewClusterCall(&Cluster::Update, std::move(request)), cluster_, options);
  }
  return StartCall(std::make_unique<AsyncCall<UpdateCall>>(std::move(request)), router_, options);
}

absl::StatusOr<Tensor> Client::Allocate(DType dtype, Shape shape) const {
  if (cluster_) return Tensor::Allocate(dtype, std::move(shape));
  SW_ASSIGN_OR_RETURN(const std::shared_ptr<internal::Lane> lane, router_->LaneToUse(kNever));
  if (lane == nullptr) return Tensor::Allocate(dtype, std::move(shape));
  return lane->Allocate(dtype, std::move(shape));
}

bool Client::has_lane() const {
  if (cluster_) return std::ranges::all_of(cluster_->members(), &Client::has_lane);
  return router_->OpenLane() != nullptr;
}

std::vector<Client> Client::members() const {
  return cluster_ ? cluster_->members() : std::vector<Client>{*this};
}

}  // namespace sidewarp
