// Updates as plain data, and what they should give, in float64.
#ifndef SIDEWARP_TESTS_KERNELS_UPDATE_UPDATE_CASE_H_
#define SIDEWARP_TESTS_KERNELS_UPDATE_UPDATE_CASE_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <random>
#include <vector>

#include "kernels/update.h"

namespace sidewarp::kernels::update_test {

struct TableState {
  RowFormat format = RowFormat::kFloat32;
  int dim = 1;
  std::vector<std::byte> bytes;
  std::vector<float> moments;
  std::vector<int64_t> keys;  // One for each row, or none.
  bool in_host_memory = false;

  int64_t rows() const { return std::ssize(moments); }
  std::vector<float> Values() const;
  bool operator==(const TableState&) const = default;
};
using Tables = std::vector<TableState>;

struct CaseFeature {
  size_t table = 0;
  Pooling pooling = Pooling::kSum;
  bool shared = false;
};

struct UpdateCase {
  std::vector<CaseFeature> features;
  int64_t batch = 0;
  std::vector<int64_t> offsets = {0};
  std::vector<int64_t> ids;
  DType id_dtype = DType::kInt64;
  std::vector<float> weights;
  std::optional<int64_t> padding_id;
  std::vector<float> grads;  // Each is exact in grads_dtype.
  DType grads_dtype = DType::kFloat32;
  Optimizer optimizer = Optimizer::kRowwiseAdagrad;
  float learning_rate = 0.1F;
  float epsilon = 1e-8F;
  uint64_t seed = 0;
  bool skip_bad_ids = true;
};

TableState MakeTable(RowFormat format, int dim, const std::vector<float>& values);
TableState RandomTable(RowFormat format, int dim, int rows, std::mt19937& random);
Tables RandomTables(std::mt19937& random);
// Of about `ids` ids, with runs of every length.
UpdateCase RandomUpdate(const Tables& tables, int ids, std::mt19937& random);

// Fails the test unless `after` and `report` are what `update` makes of `before`.
void ExpectStep(const Tables& before, const UpdateCase& update, const Tables& after,
                const LookupReport& report);

}  // namespace sidewarp::kernels::update_test

#endif  // SIDEWARP_TESTS_KERNELS_UPDATE_UPDATE_CASE_H_
