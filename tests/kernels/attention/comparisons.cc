#include "tests/kernels/attention/comparisons.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <vector>

#include "tests/kernels/attention/reference.h"

namespace sidewarp::testing {
namespace {

using ::testing::AssertionFailure;
using ::testing::AssertionResult;
using ::testing::AssertionSuccess;

double UnitInLastPlace(double value, DType dtype) {
  const int least_exponent = dtype == DType::kFloat16 ? -14 : -126;
  return std::ldexp(1.0, std::max(std::ilogb(value), least_exponent) + 1 - PrecisionOf(dtype));
}

double LargestError(std::span<const float> actual, std::span<const double> exact) {
  double largest = 0;
  for (size_t i = 0; i < exact.size(); ++i) {
    if (std::isfinite(exact[i])) largest = std::max(largest, std::abs(actual[i] - exact[i]));
  }
  return largest;
}

}  // namespace

void ExpectAccurate(const AttentionCase& test, const Result& result) {
  const kernels::AttentionProblem& p = test.problem;
  const AttentionResult<double> exact = ExactAttention(test);
  const Result plain = PlainAttention(test);
  EXPECT_TRUE(Near(result.out, exact.out, p.out_dtype(), 2 * LargestError(plain.out, exact.out),
                   p.heads, p.value_dim));
  if (!test.wants_lse) return;
  // The contract does not bound lse. This leaves room for a GPU's quick exp and log.
  const double slack = 2 * LargestError(plain.lse, exact.lse) + 1e-5;
  EXPECT_TRUE(Near(result.lse, exact.lse, DType::kFloat32, slack, p.heads, 1));
}

AssertionResult SameBits(const Result& first, const Result& second) {
  const auto bits = [](float value) { return std::bit_cast<uint32_t>(value); };
  for (const auto part : {&Result::out, &Result::lse}) {
    const auto [a, b] = std::ranges::mismatch(first.*part, second.*part, {}, bits, bits);
    if (a != (first.*part).end() || b != (second.*part).end()) {
      return AssertionFailure() << (part == &Result::out ? "out" : "lse") << " differs at element "
                                << a - (first.*part).begin();
    }
  }
  return AssertionSuccess();
}

AssertionResult Near(std::span<const float> actual, std::span<const double> expected, DType dtype,
                     double slack, int64_t heads, int64_t dim) {
  if (actual.size() != expected.size() || !std::isfinite(slack)) {
    return AssertionFailure() << "cannot compare " << actual.size() << " elements with "
                              << expected.size() << " within " << slack;
  }
  std::vector<size_t> wrong;
  for (size_t i = 0; i < actual.size(); ++i) {
    if (actual[i] == expected[i] || (std::isnan(actual[i]) && std::isnan(expected[i]))) continue;
    const double error = std::abs(actual[i] - expected[i]);
    const bool near = error <= slack || (std::isfinite(error) &&
                                         error <= slack + UnitInLastPlace(expected[i], dtype));
    if (!near) wrong.push_back(i);
  }
  if (wrong.empty()) return AssertionSuccess();
  AssertionResult failure = AssertionFailure();
  failure << wrong.size() << " of " << actual.size() << " elements are off by more than " << slack
          << " and an ulp, from first to last:";
  for (const size_t i : {wrong.front(), wrong[wrong.size() / 2], wrong.back()}) {
    failure << "\n  token " << i / dim / heads << ", head " << i / dim % heads << ", dim "
            << i % dim << " is " << actual[i] << ", not " << expected[i];
  }
  return failure;
}

}  // namespace sidewarp::testing
