// An admitted embedding lookup.
#ifndef SIDEWARP_SERVER_EMBEDDING_LOOKUP_JOB_H_
#define SIDEWARP_SERVER_EMBEDDING_LOOKUP_JOB_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "kernels/lookup.h"
#include "server/base/tensor.h"
#include "server/embedding/feature_list.h"
#include "server/embedding/model_store.h"
#include "server/engine/device_pool.h"
#include "server/engine/job.h"

namespace sidewarp::server::embedding {

inline constexpr std::string_view kLookupOp = "lookup";

// proto/sidewarp/v1/embedding.proto explains each field. The names need only last through Admit.
struct LookupRequest {
  std::string_view model;
  absl::InlinedVector<std::string_view, 32> features;
  Tensor ids;
  std::optional<Tensor> lengths, offsets, weights;
  absl::InlinedVector<kernels::Pooling, 32> pooling;
  std::optional<int64_t> padding_id;
  bool skip_bad_ids = false;
  DType out_dtype = DType::kFloat32;
  Destination out;
  // If `out` is too small, answer with the result's shape instead of failing.
  bool may_ask_for_room = false;
};

struct LookupResult {
  Tensor out;  // Without its bytes if needs_room.
  bool needs_room = false;
  int64_t skipped_ids = 0;
  int64_t model_version = 0;
};

class LookupJob final : public KernelJob<kernels::LookupProblem> {
 public:
  // Validates `request`, pins its model and reserves memory on the model's device.
  static absl::StatusOr<std::unique_ptr<LookupJob>> Admit(LookupRequest& request,
                                                          const ModelStore& models,
                                                          const DevicePool& pool);

  // Fails if the kernel met a bad id that was not to be skipped.
  // REQUIRES: the engine has handed the job back with an OK status.
  absl::StatusOr<LookupResult> TakeResult();

 private:
  absl::Status SetFeatures(const LookupRequest& request);
  absl::Status SetBags(const LookupRequest& request);
  absl::Status Reserve(LookupRequest& request, size_t out_bytes, const DevicePool& pool);
  absl::Status DescribeBadId(uint64_t position) const;

  std::shared_ptr<const Model> model_;
  std::shared_ptr<const FeatureList> features_;
  bool skip_bad_ids_ = false;
  Workspace::Part ids_ = 0;
  std::optional<Workspace::Part> out_;  // Unset if there was no room for it.
};

}  // namespace sidewarp::server::embedding

#endif  // SIDEWARP_SERVER_EMBEDDING_LOOKUP_JOB_H_
