#include "client/cpp/kv/control.h"

#include "client/cpp/codec.h"

namespace sidewarp::internal {
namespace {

class ControlCall final : public CallFor<v1::CallResponse> {
 public:
  ControlCall(const v1::CallRequest& request, size_t reply_bytes)
      : request_(request), reply_bytes_(reply_bytes) {}

  size_t request_padding() const override { return request_.ByteSizeLong(); }
  size_t reply_padding() const override { return reply_bytes_; }

 private:
  void EncodeKind(v1::CallRequest& message) const override {
    message.clear_kind();
    message.MergeFrom(request_);
  }
  absl::Status DecodeKind(const v1::CallResponse& message) override {
    // A request and its answer have the same field number.
    if (static_cast<int>(message.kind_case()) != request_.kind_case()) return MalformedAnswer();
    result() = message;
    return absl::OkStatus();
  }

  const v1::CallRequest& request_;
  const size_t reply_bytes_;
};

}  // namespace

CallOptions Until(Deadline deadline, CallOptions options) {
  options.timeout = TimeLeft(deadline);
  return options;
}

absl::Status Patiently(const CallOptions& options,
                       absl::FunctionRef<absl::Status(const CallOptions&)> attempt) {
  const Deadline deadline = DeadlineAfter(options.timeout);
  for (int pauses = 0;; ++pauses) {
    absl::Status status = attempt(Until(deadline, options));
    if (!absl::IsAborted(status)) return status;
    PauseBeforeRetry(pauses);
  }
}

absl::StatusOr<v1::CallResponse> RunControl(const std::shared_ptr<Route>& route,
                                            const v1::CallRequest& request,
                                            const CallOptions& options, size_t reply_bytes) {
  absl::StatusOr<v1::CallResponse> response;
  Patiently(options, [&](const CallOptions& rest) {
    response = RunCall(ControlCall(request, reply_bytes), route, rest);
    return response.status();
  }).IgnoreError();
  return response;
}

}  // namespace sidewarp::internal
