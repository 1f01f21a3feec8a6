// Seeded random tables and lookups.
#ifndef SIDEWARP_TESTS_KERNELS_LOOKUP_RANDOM_CASES_H_
#define SIDEWARP_TESTS_KERNELS_LOOKUP_RANDOM_CASES_H_

#include <cstdint>
#include <memory>
#include <random>
#include <span>
#include <vector>

#include "tests/kernels/lookup/lookup_case.h"

namespace sidewarp::testing {

inline constexpr DType kFloatTypes[] = {DType::kFloat32, DType::kFloat16, DType::kBFloat16};

class RandomCases {
 public:
  explicit RandomCases(uint64_t seed) : bits_(seed) {}

  // Both ends are included.
  int64_t Between(int64_t low, int64_t high);
  std::vector<float> Floats(size_t count);
  // Half of them fit in 32 bits.
  std::vector<int64_t> Keys(size_t count);
  // An id of one of the table's rows, but for a key that `id_dtype` cuts short.
  int64_t GoodId(const Table& table, DType id_dtype);

  // `count` features on any of `tables`, with any pooling. Some are shared.
  std::vector<Feature> Features(std::span<const std::shared_ptr<const Table>> tables, int count);

  // Bags of 0 to `longest` ids, most of them short, with any options. Some lookups have padding,
  // and some have bad or unknown ids.
  LookupCase Lookup(std::vector<Feature> features, int64_t batch, int64_t longest);

 private:
  bool OneIn(int64_t n) { return Between(1, n) == 1; }
  int64_t BadId(int64_t row_count, DType id_dtype);

  std::mt19937_64 bits_;
};

}  // namespace sidewarp::testing

#endif  // SIDEWARP_TESTS_KERNELS_LOOKUP_RANDOM_CASES_H_
