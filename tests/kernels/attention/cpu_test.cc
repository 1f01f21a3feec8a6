// What only the CPU backend can get wrong.
#include <optional>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "hwy/targets.h"
#include "kernels/cpu/cpu_device.h"
#include "tests/kernels/attention/attention_test.h"

namespace sidewarp::testing {
namespace {

using AttentionCpuTest = AttentionTest;

TEST_P(AttentionCpuTest, BitsDoNotDependOnTheNumberOfThreads) {
  const std::vector<AttentionCase> cases = Draw(6000, 16, std::nullopt);
  const std::vector<Result> threaded = Solve(cases);
  const auto lone = kernels::cpu::OpenDevice(/*threads=*/1);
  kernels::BlockingRunner lone_runner = kernels::BlockingRunner::Create(*lone).value();
  const std::vector<Result> serial = SolveFused(lone->attention(), lone_runner, cases).value();
  for (size_t i = 0; i < cases.size(); ++i) {
    EXPECT_TRUE(SameBits(threaded[i], serial[i])) << Describe(cases[i]);
  }
}

TEST_P(AttentionCpuTest, OlderInstructionSetsAreAsAccurate) {
  const int64_t older = hwy::SupportedTargets() & (HWY_AVX2 | HWY_SSE2);
  if (older == 0) GTEST_SKIP() << "skipped: only x86 has several builds of the kernel";
  const absl::Cleanup restore = [] { hwy::SetSupportedTargetsForTest(0); };
  const std::vector<AttentionCase> cases = Draw(7000, 30, std::nullopt);
  for (const int64_t target : {HWY_AVX2, HWY_SSE2}) {
    if ((older & target) == 0) continue;
    SCOPED_TRACE(hwy::TargetName(target));
    hwy::SetSupportedTargetsForTest(target);
    ExpectAccurateAndIndependent(cases);
  }
}

INSTANTIATE_TEST_SUITE_P(Devices, AttentionCpuTest, ::testing::Values("cpu"),
                         [](const auto& test) { return test.param; });

}  // namespace
}  // namespace sidewarp::testing
