// The fixture of the tests that every backend's attention kernel must pass.
#ifndef SIDEWARP_TESTS_KERNELS_ATTENTION_ATTENTION_TEST_H_
#define SIDEWARP_TESTS_KERNELS_ATTENTION_ATTENTION_TEST_H_

#include <cstdint>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "kernels/blocking_runner.h"
#include "tests/kernels/attention/attention_case.h"
#include "tests/kernels/attention/comparisons.h"
#include "tests/kernels/attention/random_case.h"
#include "tests/support/device_test.h"

namespace sidewarp::testing {

inline constexpr DType kAttentionTypes[] = {DType::kFloat32, DType::kFloat16, DType::kBFloat16,
                                            DType::kFloat8E4M3};

// With fewer, a Hopper card does not multiply in float8.
inline constexpr int64_t kManyQueries = 256;

inline constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

// Runs the cases in one launch for each class, and checks that nothing but outputs is written.
absl::StatusOr<std::vector<Result>> SolveFused(kernels::AttentionKernel& kernel,
                                               kernels::BlockingRunner& runner,
                                               std::span<const AttentionCase> cases);

// One sequence and head, scale 1, without inputs.
AttentionCase SimpleCase(std::string name, DType dtype, int32_t dim, int64_t queries, int64_t keys);

// A case for each seed, with `extras` or else with random ones.
std::vector<AttentionCase> Draw(uint64_t first_seed, int count,
                                const std::optional<std::vector<Extra>>& extras);

class AttentionTest : public DeviceTest {
 protected:
  void SetUp() override;

  kernels::BlockingRunner& runner() { return *runner_; }

  // A refusal, an error of the device or a stray write throws, and so fails the test.
  std::vector<Result> Solve(std::span<const AttentionCase> cases);
  Result Solve(const AttentionCase& test) { return Solve({&test, 1})[0]; }

  // Fused, each case must be as accurate as the contract says, and have the bits that it has alone.
  void ExpectAccurateAndIndependent(std::span<const AttentionCase> cases);

 private:
  std::optional<kernels::BlockingRunner> runner_;
};

}  // namespace sidewarp::testing

#endif  // SIDEWARP_TESTS_KERNELS_ATTENTION_ATTENTION_TEST_H_
