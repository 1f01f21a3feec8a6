// The sort that follows a lookup which keeps its ids.
#ifndef SIDEWARP_SERVER_EMBEDDING_ID_SORTER_H_
#define SIDEWARP_SERVER_EMBEDDING_ID_SORTER_H_

#include <memory>

#include "absl/status/statusor.h"
#include "kernels/update.h"
#include "server/embedding/kept_ids.h"
#include "server/engine/device_pool.h"

namespace sidewarp::server::embedding {

class IdSorter {
 public:
  // Takes the sort's memory. REQUIRES: `lookup` is ready for its own launch.
  static absl::StatusOr<std::unique_ptr<IdSorter>> Create(
      const std::shared_ptr<Model>& model, std::shared_ptr<const FeatureList> features,
      const kernels::LookupProblem& lookup, bool skip_bad_ids, const DevicePool& pool);

  // Starts the lookup, if it has anything to write, and then the sort.
  absl::Status Launch(const kernels::LookupProblem* lookup, kernels::PlanMemory plan,
                      kernels::Stream& stream) const;

  // Complete once that has finished.
  const std::shared_ptr<SortedIds>& result() const { return result_; }

 private:
  kernels::Device* device_ = nullptr;
  kernels::UpdateProblem sort_;
  Arena::Block scratch_, report_;
  std::shared_ptr<SortedIds> result_;
};

}  // namespace sidewarp::server::embedding

#endif  // SIDEWARP_SERVER_EMBEDDING_ID_SORTER_H_
