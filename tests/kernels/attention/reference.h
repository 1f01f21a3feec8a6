// Plain attention, a row at a time, to judge kernels by.
#ifndef SIDEWARP_TESTS_KERNELS_ATTENTION_REFERENCE_H_
#define SIDEWARP_TESTS_KERNELS_ATTENTION_REFERENCE_H_

#include "tests/kernels/attention/attention_case.h"

namespace sidewarp::testing {

// In float64. Both always give lse.
AttentionResult<double> ExactAttention(const AttentionCase& test);

// As a framework computes it in the input's type: sums in float, and the result of each step
// rounded. Rounding keeps a float's range, and float8's is applied to the weights alone, so this
// errs no more than the real thing.
AttentionResult<float> PlainAttention(const AttentionCase& test);

}  // namespace sidewarp::testing

#endif  // SIDEWARP_TESTS_KERNELS_ATTENTION_REFERENCE_H_
