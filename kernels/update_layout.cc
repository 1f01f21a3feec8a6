#include "kernels/update_layout.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "kernels/update.h"

namespace sidewarp::kernels {
namespace {

// Leaves room to count past the last term in an int.
constexpr int64_t kMostTerms = int64_t{1} << 30;
constexpr int64_t kMostCounted = std::numeric_limits<uint32_t>::max();

absl::Status TooLarge(const char* what, int64_t count, int64_t most) {
  return absl::InvalidArgumentError(absl::StrCat(
      what, " come to ", count, "; an update may have at most ", most, ", so split it"));
}

}  // namespace

UpdateLayout::UpdateLayout(const LookupProblem& lookup) {
  int64_t width = 0;
  for (const LookupFeature& feature : lookup.features) width += feature.table.dim;

  // An empty table may lie where another starts.
  absl::flat_hash_map<std::pair<const void*, int64_t>, size_t> numbers;
  features.reserve(lookup.features.size());
  int64_t bag = 0;
  int64_t column = 0;
  for (const auto& feature : lookup.features) {
    const auto [entry, is_new] =
        numbers.try_emplace({feature.table.rows, feature.table.row_count}, tables.size());
    if (is_new) tables.push_back({.feature = features.size()});
    Table& table = tables[entry->second];

    const bool pooled = feature.pooling != Pooling::kNone;
    const int64_t bags = feature.BagCount(lookup.batch);
    const int64_t ids = lookup.host_offsets[bag + bags] - lookup.host_offsets[bag];
    // A product that would overflow is too large in any case.
    const int64_t repeats = feature.shared && pooled ? std::min(lookup.batch, kMostTerms + 1) : 1;
    features.push_back({.table = entry->second,
                        .first_bag = bag,
                        .first_id = lookup.host_offsets[bag],
                        .id_count = ids,
                        .first_term = table.term_count,
                        .term_count = std::min(ids, kMostCounted) * repeats,
                        .first_grad = pooled ? column : grad_count,
                        .grad_stride = pooled ? width : feature.table.dim});
    table.term_count += features.back().term_count;
    grad_count += (pooled ? lookup.batch : ids) * feature.table.dim;
    bag += bags;
    column += feature.table.dim;
  }
  for (Table& table : tables) {
    table.first_term = term_count;
    term_count += table.term_count;
  }
  for (Feature& feature : features) feature.first_term += tables[feature.table].first_term;
}

absl::Status CheckUpdate(const LookupProblem& lookup) {
  for (size_t i = 0; i < lookup.features.size(); ++i) {
    const RowFormat format = lookup.features[i].table.format;
    if (IsQuantised(format) || format == RowFormat::kFloat8E4M3) {
      return absl::InvalidArgumentError(absl::StrCat(
          "the table of feature ", i, " is ", NameOf(format),
          "; an update needs float32, float16 or bfloat16, so upsert its rows instead"));
    }
    if (const int64_t rows = lookup.features[i].table.row_count; rows > kMostCounted) {
      return absl::InvalidArgumentError(absl::StrCat("the table of feature ", i, " has ", rows,
                                                     " rows; an update needs at most ",
                                                     kMostCounted));
    }
    if (lookup.features[i].pooling == Pooling::kMax) {
      return absl::InvalidArgumentError(
          absl::StrCat("the pooling of feature ", i, " is max; an update needs sum, mean or none"));
    }
  }
  const UpdateLayout layout(lookup);
  if (layout.term_count > kMostTerms) {
    return TooLarge("the ids, counted for each sample that has them,", layout.term_count,
                    kMostTerms);
  }
  if (layout.grad_count > kMostCounted) {
    return TooLarge("the elements of grads", layout.grad_count, kMostCounted);
  }
  return absl::OkStatus();
}

int64_t MostChangedRows(const LookupProblem& lookup, size_t feature) {
  const TableView& table = lookup.features[feature].table;
  int64_t ids = 0;
  const int64_t* offsets = lookup.host_offsets.data();
  for (const LookupFeature& other : lookup.features) {
    const int64_t bags = other.BagCount(lookup.batch);
    if (other.table == table) ids += offsets[bags] - offsets[0];
    offsets += bags;
  }
  return std::min(ids, table.row_count);
}

}  // namespace sidewarp::kernels
