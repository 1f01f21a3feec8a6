// An admitted attention call.
#ifndef SIDEWARP_SERVER_ATTENTION_ATTENTION_JOB_H_
#define SIDEWARP_SERVER_ATTENTION_ATTENTION_JOB_H_

#include <memory>
#include <string_view>

#include "absl/status/statusor.h"
#include "kernels/attention.h"
#include "server/attention/operands.h"
#include "server/attention/request.h"
#include "server/engine/device_pool.h"
#include "server/engine/job.h"

namespace sidewarp::server::attention {

inline constexpr std::string_view kOp = "attention";

class AttentionJob final : public KernelJob<kernels::AttentionProblem> {
 public:
  // Validates `request`, picks the least loaded device that can run it, and reserves its memory.
  static absl::StatusOr<std::unique_ptr<AttentionJob>> Admit(Request request,
                                                             const DevicePool& pool);

  int64_t CountPieces() const override;
  absl::Status LaunchPieces(int64_t begin, int64_t end, const kernels::PlanMemory& plan,
                            kernels::Stream& stream) const override;

  // REQUIRES: the engine has handed the job back with an OK status.
  Result TakeResult() { return operands_.TakeResult(problem, workspace); }

 private:
  Operands operands_;
};

}  // namespace sidewarp::server::attention

#endif  // SIDEWARP_SERVER_ATTENTION_ATTENTION_JOB_H_
