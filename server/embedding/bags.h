// The bags of ids that a lookup pools, and that an update takes again.
#ifndef SIDEWARP_SERVER_EMBEDDING_BAGS_H_
#define SIDEWARP_SERVER_EMBEDDING_BAGS_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>

#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "kernels/lookup.h"
#include "server/base/tensor.h"
#include "server/embedding/feature_list.h"
#include "server/engine/job.h"
#include "server/engine/workspace.h"

namespace sidewarp::server::embedding {

// proto/sidewarp/v1/embedding.proto explains each field. The views need only last through Admit.
struct BagsRequest {
  absl::InlinedVector<std::string_view, 32> features;
  Tensor ids;
  std::optional<Tensor> lengths, offsets, weights;
  absl::InlinedVector<Pooling, 32> pooling;
  std::span<const int32_t> once;
  std::optional<int64_t> padding_id;
  bool skip_bad_ids = false;
};

// Fills in the inputs and the report of a LookupProblem, in three steps.
class Bags {
 public:
  absl::Status Check(const std::shared_ptr<Model>& model, const BagsRequest& request,
                     kernels::LookupProblem& problem);
  void AddTo(Workspace& workspace, BagsRequest& request);
  // REQUIRES: the workspace has been reserved.
  absl::Status Place(const Workspace& workspace, const BagsRequest& request,
                     kernels::LookupProblem& problem) const;

  // After the launch: the error for the first bad id, unless such ids are skipped.
  absl::Status CheckIds(const Workspace& workspace, const kernels::LookupProblem& problem) const {
    if (problem.report->bad.count == 0 || skip_bad_ids_) return absl::OkStatus();
    return DescribeBadId(workspace, problem);
  }

  const std::shared_ptr<const FeatureList>& features() const { return features_; }

 private:
  absl::Status DescribeBadId(const Workspace& workspace,
                             const kernels::LookupProblem& problem) const;

  std::shared_ptr<const FeatureList> features_;
  size_t offset_count_ = 0;
  bool skip_bad_ids_ = false;
  Workspace::Part offsets_ = 0, ids_ = 0, weights_ = 0, report_ = 0;
};

inline Shape ResultShape(const FeatureList& features, const kernels::LookupProblem& problem) {
  return {features.pooled ? problem.batch : problem.id_count, features.width};
}

// Of reading every row once, and a result of `out_bytes`.
Work CountWork(const FeatureList& features, const kernels::LookupProblem& problem,
               size_t out_bytes);

}  // namespace sidewarp::server::embedding

#endif  // SIDEWARP_SERVER_EMBEDDING_BAGS_H_
