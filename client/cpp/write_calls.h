// The calls that change rows. Each refers to its request, which must outlive it.
#ifndef SIDEWARP_CLIENT_CPP_WRITE_CALLS_H_
#define SIDEWARP_CLIENT_CPP_WRITE_CALLS_H_

#include <optional>
#include <string_view>

#include "client/cpp/call.h"
#include "sidewarp/writes.h"

namespace sidewarp::internal {

// `failure`, from which TokenToRetry then gets `token`.
absl::Status WithToken(absl::Status failure, const WriteToken& token);

class WriteCall : public CallFor<WriteResult> {
 protected:
  explicit WriteCall(const std::optional<WriteToken>& token)
      : token_(token ? *token : NewWriteToken()) {}

  std::string_view token() const { return {token_.data(), token_.size()}; }
  // What the answers of both kinds have.
  template <class Response>
  void DecodeWrite(const Response& response);

 private:
  bool Conclude(const absl::Status& status) final;

  const WriteToken token_;
};

class UpsertCall : public WriteCall {
 public:
  using Request = UpsertRequest;
  explicit UpsertCall(const Request& request);

 private:
  void EncodeKind(v1::CallRequest& message) const override;
  absl::Status DecodeKind(const v1::CallResponse& message) override;

  const Request& request_;
};

class UpdateCall : public WriteCall {
 public:
  using Request = UpdateRequest;
  explicit UpdateCall(const Request& request);

 private:
  void EncodeKind(v1::CallRequest& message) const override;
  absl::Status DecodeKind(const v1::CallResponse& message) override;

  const Request& request_;
};

}  // namespace sidewarp::internal

#endif  // SIDEWARP_CLIENT_CPP_WRITE_CALLS_H_
