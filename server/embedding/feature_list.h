// A lookup's features, resolved to a model's tables.
#ifndef SIDEWARP_SERVER_EMBEDDING_FEATURE_LIST_H_
#define SIDEWARP_SERVER_EMBEDDING_FEATURE_LIST_H_

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/lookup.h"
#include "server/embedding/model.h"
#include "server/engine/job.h"

namespace sidewarp::server::embedding {

// The kernels' kinds, and one that is made of them.
enum class Pooling : uint8_t { kSum, kMean, kMax, kNone, kCount };
static_assert(static_cast<int>(Pooling::kNone) == static_cast<int>(kernels::Pooling::kNone));

// It does not keep its tables alive.
struct FeatureList {
  std::vector<kernels::LookupFeature> features;
  std::vector<Table*> tables;
  std::vector<Work> row_costs;  // Of reading one row.
  bool pooled = true;
  bool has_counts = false;
  int64_t width = 0;  // Of a row of the result.
};

// `pooling` has no entry, one for all names, or one for each, and `once` has positions among them.
// Callers repeat their features from call to call, so a thread hands out its last list again, which
// kernels then describe only once.
absl::StatusOr<std::shared_ptr<const FeatureList>> ResolveFeatures(
    const std::shared_ptr<Model>& model, std::span<const std::string_view> names,
    std::span<const Pooling> pooling, std::span<const int32_t> once);

// The update kernel would refuse the same, but knows no names.
absl::Status CheckTrainable(const FeatureList& list);

}  // namespace sidewarp::server::embedding

#endif  // SIDEWARP_SERVER_EMBEDDING_FEATURE_LIST_H_
