// An admitted update.
#ifndef SIDEWARP_SERVER_EMBEDDING_UPDATE_JOB_H_
#define SIDEWARP_SERVER_EMBEDDING_UPDATE_JOB_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/update.h"
#include "server/embedding/bags.h"
#include "server/embedding/kept_ids.h"
#include "server/embedding/write_job.h"

namespace sidewarp::server::embedding {

inline constexpr std::string_view kUpdateOp = "update";

struct UpdateRequest {
  WriteTarget target;
  BagsRequest bags;  // Unless there are kept_ids.
  uint64_t kept_ids = 0;
  Tensor grads;
  kernels::Optimizer optimizer = kernels::Optimizer::kRowwiseAdagrad;
  float lr = 0;
  std::optional<float> eps;
  uint64_t seed = 0;
};

// Without a data folder it is one launch. With one, that launch leaves the new rows in host memory,
// and another writes them to the tables once they are on disk.
class UpdateJob final : public WriteJob {
 public:
  static absl::StatusOr<std::unique_ptr<UpdateJob>> Admit(UpdateRequest& request,
                                                          ModelStore& models, KeptIds& kept_ids);

  absl::Status Launch(std::span<const std::unique_ptr<Job>> batch, const kernels::PlanMemory& plan,
                      kernels::Stream& stream) const override;

 private:
  // A table that the update changes.
  struct Changed {
    Table* table;
    kernels::StagedRows staged;
    Arena::Block memory;  // Of `staged`.
  };

  absl::Status Apply() override;

  absl::Status SetStep(const UpdateRequest& request);
  absl::Status Reserve(UpdateRequest& request);
  absl::Status ReserveKernelMemory();
  absl::Status ReserveStaging(Changed& changed, size_t feature);
  std::vector<kernels::RowsProblem> WriteBackProblems() const;
  absl::Status StoreAndWriteBack();
  bool has_moments() const { return problem_.optimizer == kernels::Optimizer::kRowwiseAdagrad; }

  ModelStore* models_ = nullptr;
  KeptIds* kept_ids_ = nullptr;
  uint64_t handle_ = 0;
  // Lost ids fail the call only in its turn, as they are lost to the retry of one that took place.
  absl::Status lost_;
  std::shared_ptr<const SortedIds> kept_;  // Null if the request has its ids in `bags_`.
  Bags bags_;
  std::shared_ptr<const FeatureList> features_;

  kernels::UpdateProblem problem_;
  std::vector<kernels::UpdateTarget> targets_;
  std::vector<Changed> changed_;
  Arena::Block sorted_, scratch_;
};

}  // namespace sidewarp::server::embedding

#endif  // SIDEWARP_SERVER_EMBEDDING_UPDATE_JOB_H_
