// Judges the results of attention kernels.
#ifndef SIDEWARP_TESTS_KERNELS_ATTENTION_COMPARISONS_H_
#define SIDEWARP_TESTS_KERNELS_ATTENTION_COMPARISONS_H_
#include <cstdint>
#include <span>

#include "gtest/gtest.h"
#include "tests/kernels/attention/attention_case.h"

namespace sidewarp::testing {

using Result = AttentionResult<float>;

::testing::AssertionResult SameBits(const Result& first, const Result& second);

// Each element is within `slack` plus one unit in its last place, as `dtype` would hold it. NaNs
// and infinities must match. `heads` and `dim` place an element in the failure's message.
::testing::AssertionResult Near(std::span<const float> actual, std::span<const double> expected,
                                DType dtype, double slack, int64_t heads, int64_t dim);

// At most twice the error of plain attention in the input's type, plus an ulp of the output.
void ExpectAccurate(const AttentionCase& test, const Result& result);

}  // namespace sidewarp::testing

#endif  // SIDEWARP_TESTS_KERNELS_ATTENTION_COMPARISONS_H_
