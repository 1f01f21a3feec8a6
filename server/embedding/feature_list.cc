#include "server/embedding/feature_list.h"

#include <algorithm>
#include <limits>
#include <string>
#include <utility>

#include "server/base/errors.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::server::embedding {
namespace {

// Bounds what an idle thread holds.
constexpr size_t kMostRememberedFeatures = 4096;
// How much slower a GPU reads host memory than its own, with some rows in its cache.
constexpr double kHostRowCost = 16;

struct Remembered {
  std::weak_ptr<const Model> model;  // Unlike an address, it cannot come to mean another.
  std::vector<std::string> names;
  std::vector<Pooling> pooling;
  std::vector<int32_t> once;
  std::shared_ptr<const FeatureList> list;
};

absl::Status AddFeature(const Model& model, Table& table, Pooling pooling, FeatureList& list) {
  kernels::LookupFeature feature;
  if (pooling != Pooling::kCount) {
    feature = {.table = table.view, .pooling = static_cast<kernels::Pooling>(pooling)};
  } else if (table.spec.keyed) {
    feature.table = {.rows = model.ones,
                     .row_count = table.view.row_count,
                     .dim = 1,
                     .format = RowFormat::kFloat8E4M3,
                     .keys = table.view.keys};
    list.has_counts = true;
  } else {
    return Invalid("features[", list.features.size(), "] is ", Quoted(table.spec.name),
                   ", which has no keys; pooling count is for keyed tables");
  }
  const bool remote = feature.table.in_host_memory && !model.member->info().is_host;
  const auto row_bytes = static_cast<double>(feature.table.row_bytes());
  list.row_costs.push_back(
      {.memory_bytes = row_bytes, .surcharge_bytes = remote ? row_bytes * (kHostRowCost - 1) : 0});
  list.features.push_back(feature);
  list.tables.push_back(&table);
  return absl::OkStatus();
}

absl::Status MarkShared(std::span<const int32_t> once, FeatureList& list) {
  for (size_t i = 0; i < once.size(); ++i) {
    const std::string field = absl::StrCat("once[", i, "]");
    SW_RETURN_IF_ERROR(CheckRange(field, once[i], 0, std::ssize(list.features) - 1));
    if (std::exchange(list.features[once[i]].shared, true)) {
      return Invalid(field, " is ", once[i], ", which is listed twice; positions must be distinct");
    }
  }
  return absl::OkStatus();
}

absl::Status SetWidth(FeatureList& list) {
  const kernels::LookupFeature& first = list.features.front();
  list.pooled = first.pooling != kernels::Pooling::kNone;
  for (size_t i = 0; i < list.features.size(); ++i) {
    const kernels::LookupFeature& feature = list.features[i];
    if ((feature.pooling != kernels::Pooling::kNone) != list.pooled) {
      return Invalid("pooling[", list.pooled ? i : 0,
                     "] is none; it must be so for all features or for no feature");
    }
    if (!list.pooled && feature.table.dim != first.table.dim) {
      return Invalid("features[", i, "] has dim ", feature.table.dim, " and features[0] has dim ",
                     first.table.dim, "; with pooling none they must have the same");
    }
    if (list.pooled || i == 0) list.width += feature.table.dim;
  }
  if (list.width <= std::numeric_limits<int32_t>::max()) return absl::OkStatus();
  return Invalid("the features' dims add up to ", list.width, "; the most is 2^31 - 1");
}

absl::StatusOr<FeatureList> Resolve(const Model& model, std::span<const std::string_view> names,
                                    std::span<const Pooling> pooling,
                                    std::span<const int32_t> once) {
  if (names.empty()) return Invalid("features is empty; it must name at least one table");
  if (pooling.size() > 1 && pooling.size() != names.size()) {
    return Invalid("pooling has ", pooling.size(),
                   " entries; it must have one, or one for each of the ", names.size(),
                   " features");
  }
  FeatureList list;
  for (size_t i = 0; i < names.size(); ++i) {
    SW_ASSIGN_OR_RETURN(Table* const table,
                        model.FindTable(absl::StrCat("features[", i, "]"), names[i]));
    const Pooling kind = pooling.empty() ? Pooling::kSum : pooling[pooling.size() == 1 ? 0 : i];
    SW_RETURN_IF_ERROR(AddFeature(model, *table, kind, list));
  }
  SW_RETURN_IF_ERROR(MarkShared(once, list));
  SW_RETURN_IF_ERROR(SetWidth(list));
  return list;
}

}  // namespace

absl::StatusOr<std::shared_ptr<const FeatureList>> ResolveFeatures(
    const std::shared_ptr<Model>& model, std::span<const std::string_view> names,
    std::span<const Pooling> pooling, std::span<const int32_t> once) {
  thread_local Remembered last;
  const bool same_model = !last.model.owner_before(model) && !model.owner_before(last.model);
  if (same_model && std::ranges::equal(last.names, names) &&
      std::ranges::equal(last.pooling, pooling) && std::ranges::equal(last.once, once)) {
    return last.list;
  }
  SW_ASSIGN_OR_RETURN(FeatureList resolved, Resolve(*model, names, pooling, once));
  auto list = std::make_shared<const FeatureList>(std::move(resolved));
  if (names.size() <= kMostRememberedFeatures) {
    last.model = model;
    last.names.assign(names.begin(), names.end());
    last.pooling.assign(pooling.begin(), pooling.end());
    last.once.assign(once.begin(), once.end());
    last.list = list;
  }
  return list;
}

absl::Status CheckTrainable(const FeatureList& list) {
  if (list.has_counts) return Invalid("pooling is count, which has no update");
  for (size_t i = 0; i < list.tables.size(); ++i) {
    const TableSpec& spec = list.tables[i]->spec;
    if (ElementBits(*spec.format) >= 16) continue;
    return Invalid("features[", i, "] is ", Quoted(spec.name), ", whose rows are ",
                   NameOf(*spec.format), "; an update needs float32, float16 or bfloat16 rows");
  }
  return absl::OkStatus();
}

}  // namespace sidewarp::server::embedding
