// Puts tables and lookups on a device and runs them.
#ifndef SIDEWARP_TESTS_KERNELS_LOOKUP_LOOKUP_FIXTURE_H_
#define SIDEWARP_TESTS_KERNELS_LOOKUP_LOOKUP_FIXTURE_H_

#include <memory>
#include <span>
#include <vector>

#include "kernels/plan_buffer.h"
#include "tests/kernels/lookup/lookup_case.h"
#include "tests/support/device_test.h"

namespace sidewarp::testing {

class LookupFixture : public DeviceTest {
 protected:
  void SetUp() override;

  // A table that ends in `values`, rounded to `dtype`, after `unwritten_rows` that nothing touches.
  std::shared_ptr<const Table> MakeTable(DType dtype, int dim, std::span<const float> values,
                                         int64_t unwritten_rows = 0);

  // Runs all `lookups` in one launch, on poisoned outputs, and fails the test if a byte beside an
  // output changes. Lookups with equal features are given the same span.
  std::vector<LookupResult> Launch(std::span<const LookupCase> lookups);
  LookupResult Launch(const LookupCase& lookup) { return Launch(std::span(&lookup, 1)).front(); }

 private:
  void Copy(void* to, const void* from, size_t bytes);

  std::unique_ptr<kernels::Stream> stream_;
  kernels::PlanBuffer plan_;
  std::vector<kernels::Allocation> tables_;
};

}  // namespace sidewarp::testing

#endif  // SIDEWARP_TESTS_KERNELS_LOOKUP_LOOKUP_FIXTURE_H_
