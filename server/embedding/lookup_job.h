// An admitted embedding lookup.
#ifndef SIDEWARP_SERVER_EMBEDDING_LOOKUP_JOB_H_
#define SIDEWARP_SERVER_EMBEDDING_LOOKUP_JOB_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>

#include "absl/status/statusor.h"
#include "kernels/lookup.h"
#include "server/base/tensor.h"
#include "server/embedding/bags.h"
#include "server/embedding/id_sorter.h"
#include "server/embedding/model_store.h"
#include "server/engine/device_pool.h"
#include "server/engine/job.h"

namespace sidewarp::server::embedding {

inline constexpr std::string_view kLookupOp = "lookup";

// proto/sidewarp/v1/embedding.proto explains each field. The names need only last through Admit.
struct LookupRequest : BagsRequest {
  std::string_view model;
  int64_t model_version = 0;
  bool keep_ids = false;
  DType out_dtype = DType::kFloat32;
  Destination out;
  // If `out` is too small, answer with the result's shape instead of failing.
  bool may_ask_for_room = false;
};

struct LookupResult {
  Tensor out;  // Without its bytes if needs_room.
  bool needs_room = false;
  kernels::LookupReport report;
  int64_t model_version = 0;
  bool superseded = false;
  uint64_t kept_ids = 0;
};

class LookupJob final : public KernelJob<kernels::LookupProblem> {
 public:
  // Validates `request`, pins its model and reserves memory on the model's device.
  static absl::StatusOr<std::unique_ptr<LookupJob>> Admit(LookupRequest& request,
                                                          const ModelStore& models,
                                                          const DevicePool& pool);

  bool HasWork() const override { return sorter_ != nullptr || Job::HasWork(); }
  absl::Status Launch(std::span<const std::unique_ptr<Job>> batch, const kernels::PlanMemory& plan,
                      kernels::Stream& stream) const override;

  // Fails if the kernel met a bad id that was not to be skipped.
  // REQUIRES: the engine has handed the job back with an OK status.
  absl::StatusOr<LookupResult> TakeResult(KeptIds& kept_ids);

 private:
  absl::Status Reserve(LookupRequest& request, size_t out_bytes, const DevicePool& pool);

  std::shared_ptr<Model> model_;
  bool superseded_ = false;
  Bags bags_;
  std::unique_ptr<IdSorter> sorter_;    // If the ids are to be kept.
  std::optional<Workspace::Part> out_;  // Unset if there was no room for it.
};

}  // namespace sidewarp::server::embedding

#endif  // SIDEWARP_SERVER_EMBEDDING_LOOKUP_JOB_H_
