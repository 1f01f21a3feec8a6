// Puts tables and lookups on a device and runs them.
#ifndef SIDEWARP_TESTS_KERNELS_LOOKUP_LOOKUP_FIXTURE_H_
#define SIDEWARP_TESTS_KERNELS_LOOKUP_LOOKUP_FIXTURE_H_

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "kernels/plan_buffer.h"
#include "kernels/row_cache.h"
#include "tests/kernels/lookup/lookup_case.h"
#include "tests/support/device_test.h"

namespace sidewarp::testing {

struct TableOptions {
  RowFormat format = RowFormat::kFloat32;
  int dim = 1;
  int64_t unwritten_rows = 0;                // They come first, and nothing touches them.
  std::optional<std::vector<int64_t>> keys;  // One for each row.
  bool in_host_memory = false;
  int64_t cached_rows = 0;  // Only a GPU gets a cache.
};

class LookupFixture : public DeviceTest {
 protected:
  void SetUp() override;

  // A table that ends in `values`, as `options.format` stores them.
  std::shared_ptr<const Table> MakeTable(const TableOptions& options,
                                         std::span<const float> values);

  // Runs all `lookups` in one launch, on poisoned outputs, and fails the test if a byte beside an
  // output changes. Lookups with equal features are given the same span.
  std::vector<LookupResult> Launch(std::span<const LookupCase> lookups);
  LookupResult Launch(const LookupCase& lookup) { return Launch(std::span(&lookup, 1)).front(); }

  void Copy(void* to, const void* from, size_t bytes);

 private:
  // Memory that lasts as long as the test.
  std::byte* Keep(size_t bytes, bool in_host_memory);

  std::unique_ptr<kernels::Stream> stream_;
  kernels::PlanBuffer plan_;
  std::vector<kernels::Allocation> tables_;
  std::vector<kernels::Allocation> pins_;
  std::vector<std::unique_ptr<kernels::RowCache>> caches_;
};

}  // namespace sidewarp::testing

#endif  // SIDEWARP_TESTS_KERNELS_LOOKUP_LOOKUP_FIXTURE_H_
