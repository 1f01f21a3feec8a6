// A lookup in plain containers, and its answer in float64.
#ifndef SIDEWARP_TESTS_KERNELS_LOOKUP_LOOKUP_CASE_H_
#define SIDEWARP_TESTS_KERNELS_LOOKUP_LOOKUP_CASE_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "kernels/lookup.h"

namespace sidewarp::testing {

struct Table {
  kernels::TableView view;
  // The table's last rows, as it stores them. Ids that are in the table must be among these.
  std::vector<float> values;
  // Of a keyed table: the key of each row, and the reverse.
  std::vector<int64_t> keys;
  std::map<int64_t, int64_t> row_of_key;
};

struct Feature {
  std::shared_ptr<const Table> table;
  kernels::Pooling pooling = kernels::Pooling::kSum;
  bool shared = false;
};

struct LookupCase {
  std::vector<Feature> features;
  std::vector<int64_t> ids;
  std::vector<int64_t> lengths;  // One for each bag.
  std::vector<float> weights;    // One for each id, or none.
  std::optional<int64_t> padding_id;
  DType id_dtype = DType::kInt64;
  DType out_dtype = DType::kFloat32;
  bool in_host_memory = false;  // Where the offsets, ids, weights and output are.

  bool pooled() const { return features.front().pooling != kernels::Pooling::kNone; }
  int64_t batch() const;
  int64_t width() const;
  int64_t out_elements() const;
};

struct LookupResult {
  std::vector<std::byte> out;
  kernels::LookupReport report;
};

// Fails the test unless `result` is the case's float64 answer, but for the rounding of float32
// sums and of the output.
void ExpectCorrect(const LookupCase& lookup, const LookupResult& result);

}  // namespace sidewarp::testing

#endif  // SIDEWARP_TESTS_KERNELS_LOOKUP_LOOKUP_CASE_H_
