// An admitted call that appends to some caches, attends over them, or does both.
#ifndef SIDEWARP_SERVER_KV_ATTEND_JOB_H_
#define SIDEWARP_SERVER_KV_ATTEND_JOB_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "kernels/paged_attention.h"
#include "server/attention/operands.h"
#include "server/attention/request.h"
#include "server/engine/job.h"
#include "server/kv/cache_store.h"

namespace sidewarp::server::kv {

inline constexpr std::string_view kAttendOp = "kv_attend";

// proto/sidewarp/v1/kv_cache.proto explains each field.
struct AttendRequest {
  int32_t layer = 0;
  absl::InlinedVector<Step, 1> steps;
  // Whether `attention` has q, and whether it has k and v.
  bool has_queries = false;
  bool has_new_tokens = false;
  attention::Request attention;
};

class AttendJob final : public Job {
 public:
  // Validates `request`, whose tensors it takes, and reserves its pages and its memory. The caches
  // are as they were unless Commit is called.
  static absl::StatusOr<std::unique_ptr<AttendJob>> Admit(AttendRequest& request, CacheStore& store,
                                                          const DevicePool& pool);

  bool HasWork() const override { return problem_.step.queries > 0 || problem_.step.keys > 0; }
  absl::Status Launch(std::span<const std::unique_ptr<Job>> batch, const kernels::PlanMemory& plan,
                      kernels::Stream& stream) const override;
  // A piece is a KV head, or a run of the tokens that are only copied.
  int64_t CountPieces() const override;
  absl::Status LaunchPieces(int64_t begin, int64_t end, const kernels::PlanMemory& plan,
                            kernels::Stream& stream) const override;

  // Makes the new tokens part of their caches. There is a result if the request had q.
  // REQUIRES: the engine has handed the job back with an OK status.
  std::optional<attention::Result> Commit();

 private:
  absl::Status Bind(kernels::PagedAttentionKernel& kernel);
  absl::Status CopyNewTokens(int64_t begin, int64_t end, kernels::Stream& stream) const;

  CacheStore::Claim claim_;
  attention::Operands operands_;
  kernels::PagedAttentionProblem problem_;
  kernels::PagedAttentionKernel* kernel_ = nullptr;  // Null if the new tokens are only copied.
  bool has_result_ = false;
};

}  // namespace sidewarp::server::kv

#endif  // SIDEWARP_SERVER_KV_ATTEND_JOB_H_
