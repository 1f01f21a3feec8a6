// The kinds of call: how each request becomes a message, and the answer a result. A call refers to
// its request, which must outlive it.
#ifndef SIDEWARP_CLIENT_CPP_OPS_H_
#define SIDEWARP_CLIENT_CPP_OPS_H_

#include <cstddef>
#include <cstdint>

#include "absl/container/flat_hash_map.h"
#include "client/cpp/call.h"
#include "sidewarp/mutex.h"
#include "sidewarp/requests.h"

namespace sidewarp::v1 {
class AttentionRequest;
class AttentionResponse;
class Error;
}  // namespace sidewarp::v1

namespace sidewarp::internal {

absl::Status StatusOf(const v1::Error& error);

// A base for a call that keeps its request, so that it is there before the call is made.
template <class Request>
struct KeptRequest {
  Request kept;
};

class AttentionCall : public CallFor<AttentionResult> {
 public:
  using Request = AttentionRequest;
  explicit AttentionCall(const Request& request);

 protected:
  // Without q there are no outputs.
  AttentionCall(const Request& request, int64_t value_dim);
  void EncodeAttention(v1::AttentionRequest& to) const;
  absl::Status DecodeAttention(const v1::AttentionResponse& response);

 private:
  void EncodeKind(v1::CallRequest& message) const override;
  absl::Status DecodeKind(const v1::CallResponse& message) override;

  const Request& request_;
};

// How wide the results of earlier lookups were, by a hash of their model and features. A wrong
// answer costs a round trip, since the server then says how much room it needs.
class WidthMemo {
 public:
  // 0 if unknown.
  int64_t Recall(size_t key) const;
  void Remember(size_t key, int64_t width);

 private:
  mutable Mutex mutex_;
  absl::flat_hash_map<size_t, int64_t> widths_ ABSL_GUARDED_BY(mutex_);
};

class LookupCall : public CallFor<LookupResult> {
 public:
  using Request = LookupRequest;
  LookupCall(const Request& request, WidthMemo& widths);

 private:
  void EncodeKind(v1::CallRequest& message) const override;
  absl::Status DecodeKind(const v1::CallResponse& message) override;
  size_t GuessResultSize();

  const Request& request_;
  WidthMemo& widths_;
  const DType out_dtype_;
  size_t width_key_ = 0;
  int64_t guessed_width_ = 0;
};

class PingCall : public CallFor<PingResult> {
 public:
  using Request = PingRequest;
  explicit PingCall(const Request& request) : request_(request) {}

  size_t request_padding() const override { return request_.request_bytes; }
  size_t reply_padding() const override { return request_.reply_bytes; }

 private:
  void EncodeKind(v1::CallRequest& message) const override;
  absl::Status DecodeKind(const v1::CallResponse& message) override;

  const Request& request_;
};

}  // namespace sidewarp::internal

#endif  // SIDEWARP_CLIENT_CPP_OPS_H_
