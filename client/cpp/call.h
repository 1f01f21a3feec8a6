// A call from its start to its result, whichever way it travels.
#ifndef SIDEWARP_CLIENT_CPP_CALL_H_
#define SIDEWARP_CLIENT_CPP_CALL_H_

#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <string_view>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "client/cpp/deadline.h"
#include "client/cpp/tensor_memory.h"
#include "sidewarp/future.h"
#include "sidewarp/mutex.h"
#include "sidewarp/options.h"
#include "sidewarp/tensor.h"

namespace sidewarp::v1 {
class CallRequest;
class CallResponse;
}  // namespace sidewarp::v1

namespace sidewarp::internal {

class Call;

// A way to the server.
class Route {
 public:
  virtual ~Route() = default;
  // Sees to it that the call is finished, once, perhaps before this returns.
  virtual void Send(Call& call) = 0;
};

// What has a call in hand and knows it by a ticket. It ignores a ticket whose call has ended.
class Carrier {
 public:
  virtual ~Carrier() = default;
  virtual void Cancel(uint64_t ticket) = 0;
  // Offers the thread that waits for the call, at most until `until`.
  virtual void Drive(uint64_t /*ticket*/, Deadline /*until*/) {}
};

// A tensor that a call sends or expects.
struct Operand {
  std::string_view name;
  // Of the request. For an output it has no value unless the caller gave one.
  const Tensor* tensor = nullptr;
  size_t size = 0;
  // Set by the route, or by Start for a tensor on a GPU. Without one the data is in the message.
  std::optional<Placement> placement;
  // For an output, once decoded: where the route has to leave the data of its placement.
  std::span<std::byte> destination;
};

absl::Status CancelledError();
absl::Status TimedOutError();

class Call {
 public:
  Call() = default;
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  virtual ~Call() = default;

  // The caller's side. With `on_finish`, which may delete the call, nobody may wait for it.
  void Start(std::shared_ptr<Route> route, const CallOptions& options,
             absl::AnyInvocable<void() &&> on_finish = nullptr);
  bool WaitUntil(Deadline until);
  void Cancel();

  // The route's side. One thread at a time has the call in hand.
  std::span<Operand> operands() { return absl::MakeSpan(operands_); }
  std::span<Operand> inputs() { return operands().first(input_count_); }
  std::span<Operand> outputs() { return operands().subspan(input_count_); }
  // Bytes that the request and its answer carry besides tensors.
  virtual size_t request_padding() const { return 0; }
  virtual size_t reply_padding() const { return 0; }
  Deadline deadline() const { return deadline_; }
  bool cancelled() const { return cancelled_.load(); }
  // Whether the answer must not be left until somebody comes for it.
  bool needs_prompt_end() const { return has_callback_ || likely_sent_again_; }
  // CANCELLED or DEADLINE_EXCEEDED, if the caller has given up.
  absl::Status Interruption() const;

  // Directs Cancel and waiting to `carrier`. It must look at cancelled() afterwards.
  void Attach(std::weak_ptr<Carrier> carrier, uint64_t ticket);
  // `message` may hold an earlier request, whose memory is then reused.
  void Encode(uint64_t id, v1::CallRequest& message) const;
  absl::Status Decode(const v1::CallResponse& message);
  // The route must not touch the call after these. Finish sends it again instead if Decode found
  // that the result needs more room.
  void Finish(absl::Status status);
  void SendAvoidingLane();
  bool avoids_lane() const { return avoids_lane_; }

 protected:
  virtual void EncodeKind(v1::CallRequest& message) const = 0;
  virtual absl::Status DecodeKind(const v1::CallResponse& message) = 0;
  // The first and the last thing that a call does. If Conclude returns false the call goes on: it
  // has taken itself in hand, and will Send or Finish.
  virtual absl::Status Begin() { return absl::OkStatus(); }
  virtual bool Conclude(const absl::Status& /*status*/) { return true; }
  void Send();

  // All inputs come first. One without a value is left out.
  void AddInput(std::string_view name, const Tensor& tensor);
  // `size` is the room to make if `given` has no value.
  void AddOutput(std::string_view name, const Tensor& given, size_t size);
  const Operand& OperandOf(const Tensor& tensor) const;
  void ExpectToSendAgain() { likely_sent_again_ = true; }
  void SendAgainWhenFinished() { send_again_ = true; }
  // Valid once finished.
  absl::Status& status() { return status_; }

 private:
  struct Canceller {
    Call* call;
    void operator()() const { call->Cancel(); }
  };

  absl::Status Prepare(void* cuda_stream);

  std::shared_ptr<Route> route_;
  absl::InlinedVector<Operand, 5> operands_;
  size_t input_count_ = 0;
  Deadline deadline_ = kNever;
  bool has_callback_ = false;
  bool avoids_lane_ = false;
  bool likely_sent_again_ = false;
  bool send_again_ = false;
  absl::Status status_;
  absl::AnyInvocable<void() &&> on_finish_;
  std::atomic<bool> cancelled_ = false;

  Mutex mutex_;
  std::condition_variable changed_;
  std::weak_ptr<Carrier> carrier_ ABSL_GUARDED_BY(mutex_);
  uint64_t ticket_ ABSL_GUARDED_BY(mutex_) = 0;
  int attempts_ ABSL_GUARDED_BY(mutex_) = 0;
  bool finished_ ABSL_GUARDED_BY(mutex_) = false;

  // Last, since its destructor waits for a Cancel that is running.
  std::optional<std::stop_callback<Canceller>> on_stop_;
};

template <class ResultType>
class CallFor : public Call {
 public:
  using Result = ResultType;

  // The call must have finished.
  absl::StatusOr<Result> TakeResult() {
    if (!status().ok()) return status();
    if (std::exchange(taken_, true)) {
      return absl::FailedPreconditionError("the result of this call has already been taken");
    }
    return std::move(result_);
  }

 protected:
  Result& result() { return result_; }

 private:
  Result result_;
  bool taken_ = false;
};

// The three ways to make a call.
template <class Result>
absl::StatusOr<Result> RunCall(CallFor<Result>&& call, std::shared_ptr<Route> route,
                               const CallOptions& options) {
  call.Start(std::move(route), options);
  call.WaitUntil(kNever);
  return call.TakeResult();
}

template <class Op>
Future<typename Op::Result> StartCall(std::unique_ptr<Op> call, std::shared_ptr<Route> route,
                                      const CallOptions& options) {
  call->Start(std::move(route), options);
  return Future<typename Op::Result>(std::move(call));
}

template <class Op>
void StartCall(std::unique_ptr<Op> call, std::shared_ptr<Route> route, const CallOptions& options,
               Callback<typename Op::Result> done) {
  Op& started = *call;
  started.Start(std::move(route), options,
                [call = std::move(call), done = std::move(done)]() mutable {
                  absl::StatusOr<typename Op::Result> result = call->TakeResult();
                  call.reset();  // Whoever hears of the end finds nothing of the call left.
                  std::move(done)(std::move(result));
                });
}

}  // namespace sidewarp::internal

#endif  // SIDEWARP_CLIENT_CPP_CALL_H_
