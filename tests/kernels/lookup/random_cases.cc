#include "tests/kernels/lookup/random_cases.h"

#include <algorithm>
#include <limits>
#include <utility>

namespace sidewarp::testing {

int64_t RandomCases::Between(int64_t low, int64_t high) {
  return std::uniform_int_distribution<int64_t>(low, high)(bits_);
}

std::vector<float> RandomCases::Floats(size_t count) {
  std::vector<float> values(count);
  for (float& value : values) value = std::uniform_real_distribution<float>(-2, 2)(bits_);
  return values;
}

std::vector<int64_t> RandomCases::Keys(size_t count) {
  std::vector<int64_t> keys(count);
  for (int64_t& key : keys) {
    key = OneIn(2) ? static_cast<int64_t>(bits_()) : static_cast<int32_t>(bits_());
  }
  return keys;
}

std::vector<Feature> RandomCases::Features(std::span<const std::shared_ptr<const Table>> tables,
                                           int count) {
  std::vector<Feature> features(count);
  const bool pooled = !OneIn(6);
  for (Feature& feature : features) {
    feature = {tables[Between(0, std::ssize(tables) - 1)],
               pooled ? static_cast<kernels::Pooling>(Between(0, 2)) : kernels::Pooling::kNone,
               OneIn(5)};
  }
  return features;
}

int64_t RandomCases::GoodId(const Table& table, DType id_dtype) {
  const int64_t row = Between(0, table.view.row_count - 1);
  if (!table.view.keyed()) return row;
  return id_dtype == DType::kInt32 ? static_cast<int32_t>(table.keys[row]) : table.keys[row];
}

int64_t RandomCases::BadId(int64_t row_count, DType id_dtype) {
  // The last two would be row 0 if they were cut to 32 bits.
  const int64_t ids[] = {row_count,
                         -2,
                         std::numeric_limits<int32_t>::min(),
                         std::numeric_limits<int32_t>::max(),
                         int64_t{1} << 32,
                         std::numeric_limits<int64_t>::min()};
  return ids[Between(0, id_dtype == DType::kInt32 ? 3 : 5)];
}

LookupCase RandomCases::Lookup(std::vector<Feature> features, int64_t batch, int64_t longest) {
  LookupCase lookup = {.features = std::move(features),
                       .id_dtype = OneIn(2) ? DType::kInt32 : DType::kInt64,
                       .out_dtype = kFloatTypes[Between(0, 2)],
                       .in_host_memory = OneIn(2)};
  if (OneIn(3)) lookup.padding_id = Between(-1, 1);
  const bool has_bad_ids = OneIn(4);
  for (const Feature& feature : lookup.features) {
    const int64_t row_count = feature.table->view.row_count;
    const int64_t usual = std::min(longest, int64_t{1} << Between(0, 6));
    for (int64_t sample = 0; sample < (feature.shared ? 1 : batch); ++sample) {
      lookup.lengths.push_back(Between(0, OneIn(20) ? longest : usual));
      for (int64_t i = 0; i < lookup.lengths.back(); ++i) {
        if (lookup.padding_id.has_value() && OneIn(4)) {
          lookup.ids.push_back(*lookup.padding_id);
        } else if (row_count == 0 || (has_bad_ids && OneIn(10))) {
          lookup.ids.push_back(BadId(row_count, lookup.id_dtype));
        } else {
          lookup.ids.push_back(GoodId(*feature.table, lookup.id_dtype));
        }
      }
    }
  }
  if (OneIn(2)) lookup.weights = Floats(lookup.ids.size());
  return lookup;
}

}  // namespace sidewarp::testing
