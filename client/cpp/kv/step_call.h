// A call that appends to a layer of some caches, attends over it, or both.
#ifndef SIDEWARP_CLIENT_CPP_KV_STEP_CALL_H_
#define SIDEWARP_CLIENT_CPP_KV_STEP_CALL_H_

#include <cstdint>
#include <memory>
#include <span>

#include "absl/container/inlined_vector.h"
#include "client/cpp/kv/ledger.h"
#include "client/cpp/ops.h"
#include "sidewarp/kv_cache.h"

namespace sidewarp::internal {

// It copies what it needs of its arguments.
class StepCall final : KeptRequest<AttentionRequest>, public AttentionCall {
 public:
  StepCall(std::span<const KvStep> steps, const KvRequest& request);

  size_t request_padding() const override;

 private:
  class Recovery;

  struct Part {
    std::shared_ptr<Ledger> cache;
    int64_t queries = 0;
    int64_t new_tokens = 0;
    int64_t length = 0;  // Before the call.
    bool claimed = false;
  };

  absl::Status Begin() override;
  void EncodeKind(v1::CallRequest& message) const override;
  absl::Status DecodeKind(const v1::CallResponse& message) override;
  bool Conclude(const absl::Status& status) override;

  // These block. Recover has the call in hand, and sends it again or finishes it.
  void Recover(bool roll_back, const std::stop_token& stop);
  absl::Status RollBack(const Part& part, const CallOptions& options) const;

  const int layer_;
  absl::InlinedVector<Part, 1> parts_;
  bool begun_ = false;
  int pauses_ = 0;
  int rollbacks_ = 0;
};

}  // namespace sidewarp::internal

#endif  // SIDEWARP_CLIENT_CPP_KV_STEP_CALL_H_
