#include "server/embedding/feature_list.h"

#include <algorithm>
#include <limits>
#include <string>

#include "server/base/errors.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::server::embedding {
namespace {

// Bounds what an idle thread holds.
constexpr size_t kMostRememberedFeatures = 4096;

struct Remembered {
  std::weak_ptr<const Model> model;  // Unlike an address, it cannot come to mean another.
  std::vector<std::string> names;
  std::vector<kernels::Pooling> pooling;
  std::shared_ptr<const FeatureList> list;
};

absl::StatusOr<FeatureList> Resolve(const Model& model, std::span<const std::string_view> names,
                                    std::span<const kernels::Pooling> pooling) {
  if (names.empty()) return Invalid("features is empty; it must name at least one table");
  if (pooling.size() > 1 && pooling.size() != names.size()) {
    return Invalid("pooling has ", pooling.size(),
                   " entries; it must have one, or one for each of the ", names.size(),
                   " features");
  }
  FeatureList list;
  list.features.resize(names.size());
  for (size_t i = 0; i < names.size(); ++i) {
    const auto table = model.tables.find(names[i]);
    if (table == model.tables.end()) {
      return absl::NotFoundError(
          absl::StrCat("features[", i, "] is ", Quoted(names[i]), ", which is no table of model ",
                       Quoted(model.name), "; it has ", SomeNames(model.specs, &TableSpec::name)));
    }
    list.features[i].table = table->second;
    if (!pooling.empty()) list.features[i].pooling = pooling[pooling.size() == 1 ? 0 : i];
    list.width += table->second.dim;
  }
  if (list.width <= std::numeric_limits<int32_t>::max()) return list;
  return Invalid("the features' dims add up to ", list.width, "; the most is 2^31 - 1");
}

}  // namespace

absl::StatusOr<std::shared_ptr<const FeatureList>> ResolveFeatures(
    const std::shared_ptr<const Model>& model, std::span<const std::string_view> names,
    std::span<const kernels::Pooling> pooling) {
  thread_local Remembered last;
  const bool same_model = !last.model.owner_before(model) && !model.owner_before(last.model);
  if (same_model && std::ranges::equal(last.names, names) &&
      std::ranges::equal(last.pooling, pooling)) {
    return last.list;
  }
  SW_ASSIGN_OR_RETURN(FeatureList resolved, Resolve(*model, names, pooling));
  auto list = std::make_shared<const FeatureList>(std::move(resolved));
  if (names.size() <= kMostRememberedFeatures) {
    last.model = model;
    last.names.assign(names.begin(), names.end());
    last.pooling.assign(pooling.begin(), pooling.end());
    last.list = list;
  }
  return list;
}

}  // namespace sidewarp::server::embedding
