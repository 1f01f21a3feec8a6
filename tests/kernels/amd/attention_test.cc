// What is peculiar to attention on AMD GPUs. The suites of all backends run on it too.
#include "kernels/hip/attention/attention.h"

#include <cmath>
#include <limits>
#include <map>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "kernels/blocking_runner.h"
#include "kernels/cpu/cpu_device.h"
#include "tests/kernels/amd/emulator/registry.h"
#include "tests/kernels/attention/comparisons.h"
#include "tests/kernels/attention/placement.h"
#include "tests/kernels/attention/random_case.h"

namespace sidewarp::testing::amd {
namespace {

using ::testing::Pair;
using ::testing::UnorderedElementsAre;

// With random inputs.
AttentionCase Prompt(DType dtype, int32_t dim, int64_t queries, int64_t keys, int32_t heads = 1,
                     int32_t kv_heads = 1) {
  AttentionCase test = {.problem = {.dtype = dtype,
                                    .batch = 1,
                                    .queries = queries,
                                    .keys = keys,
                                    .heads = heads,
                                    .kv_heads = kv_heads,
                                    .head_dim = dim,
                                    .value_dim = dim,
                                    .scale = 1 / std::sqrt(static_cast<float>(dim))}};
  DrawInputs(queries, test);
  return test;
}

std::string PromptKernel(const AttentionCase& test) {
  return absl::StrCat("attend_prompt_", NameOf(test.problem.dtype), "_", test.problem.head_dim);
}

class AmdAttentionTest : public ::testing::Test, private kernels::hip::Launcher {
 protected:
  absl::StatusOr<Result> TrySolve(const AttentionCase& test, size_t scratch_bytes = 4 << 20) {
    blocks_.clear();
    std::vector<std::byte> scratch(scratch_bytes, std::byte{0xFF});
    Placement placement(test);
    const std::vector<std::byte> before = placement.Image();
    std::vector<std::byte> after = before;
    const kernels::AttentionProblem problem = placement.ProblemAt(after.data());
    SW_RETURN_IF_ERROR(runner_.Run<kernels::AttentionProblem>(
        *kernels::hip::MakeAttention(*this, scratch), {{&problem}}));
    return placement.Read(before, std::move(after));
  }
  Result Solve(const AttentionCase& test) { return TrySolve(test).value(); }

  void ExpectRight(const AttentionCase& test) {
    SCOPED_TRACE(Describe(test));
    ExpectAccurate(test, Solve(test));
  }

  Probe probe_;
  std::multimap<std::string, int> blocks_;  // Of each launch for the last case.

 private:
  absl::Status Launch(std::string_view kernel, int blocks, int /*threads*/,
                      std::span<const std::byte> argument, kernels::Stream&) override {
    blocks_.emplace(kernel, blocks);
    return amd::Run(*FindKernel(kernel), blocks, argument.data(), &probe_);
  }

  const std::unique_ptr<kernels::Device> cpu_ = kernels::cpu::OpenDevice(1);
  kernels::BlockingRunner runner_ = kernels::BlockingRunner::Create(*cpu_).value();
};

TEST_F(AmdAttentionTest, PromptsHaveNoBankConflicts) {
  for (const DType dtype : {DType::kFloat16, DType::kBFloat16}) {
    for (const int32_t dim : {64, 128}) {
      const AttentionCase test = Prompt(dtype, dim, 384, 320);
      probe_ = {};
      ExpectRight(test);
      EXPECT_THAT(blocks_, UnorderedElementsAre(Pair(PromptKernel(test), 1)));
      // In each of five steps, eight waves read four tiles of keys and one of queries.
      EXPECT_EQ(probe_.lds_reads, 5 * 8 * (4 + 1) * dim / 32);
      EXPECT_EQ(probe_.conflicts, BankConflicts{});
      EXPECT_EQ(probe_.barriers, 2 + 2 * 5);
    }
  }
}

// The barriers between these only keep the groups a phase apart.
TEST_F(AmdAttentionTest, APromptRacesWithoutTheBarrierBeforeAStep) {
  const AttentionCase test = Prompt(DType::kBFloat16, 64, 384, 320);
  for (probe_.removed_barrier = 0; probe_.removed_barrier < 10; probe_.removed_barrier += 2) {
    EXPECT_THAT(TrySolve(test).status().message(), ::testing::HasSubstr("LDS race"))
        << probe_.removed_barrier;
  }
}

TEST_F(AmdAttentionTest, WavesThatSeeDifferentKeysKeepTime) {
  for (const int64_t offset : {-200, 0, 130}) {
    AttentionCase test = Prompt(DType::kBFloat16, 64, 500, 520);
    test.problem.q_offset = offset;
    test.problem.window_left = 70;
    test.problem.window_right = 3;
    ExpectRight(test);
  }
}

TEST_F(AmdAttentionTest, MoreHeadsThanChipletsEachGetTheirOwnRows) {
  AttentionCase test = Prompt(DType::kFloat16, 64, 130, 20, 27, 9);
  test.q_layout.heads_first = test.v_layout.heads_first = true;
  ExpectRight(test);
  EXPECT_THAT(blocks_, UnorderedElementsAre(Pair(PromptKernel(test), 9 * 2)));
}

TEST_F(AmdAttentionTest, APromptIsRoundedInEachMode) {
  constexpr float kStep = 0x1p-7F;
  const std::pair<RoundMode, std::vector<float>> answers[] = {
      {RoundMode::kNearestEven, {1, 1 + 2 * kStep}},
      {RoundMode::kNearestAway, {1 + kStep, 1 + 2 * kStep}},
      {RoundMode::kTowardZero, {1, 1 + kStep}}};
  for (const auto& [mode, answer] : answers) {
    AttentionCase test = Prompt(DType::kBFloat16, 128, 100, 2);
    test.problem.round_mode = mode;
    FillInputs(test, 0, 0, 1 + kStep);
    test.v[0] = 1;
    test.v[128 + 1] = 1 + 2 * kStep;
    const std::vector<float> out = Solve(test).out;
    EXPECT_THAT(blocks_, UnorderedElementsAre(Pair(PromptKernel(test), 1)));
    EXPECT_EQ(std::vector(out.end() - 128, out.end() - 126), answer);
  }
}

TEST_F(AmdAttentionTest, TheLastRoundSplitsItsKeys) {
  AttentionCase test = Prompt(DType::kBFloat16, 64, 100, 4200);
  test.problem.window_right = 0;
  test.problem.sinks = nullptr;
  test.sinks = {7};
  ExpectRight(test);
  EXPECT_THAT(blocks_, UnorderedElementsAre(Pair(PromptKernel(test), 2), Pair("merge_splits", 2)));

  // A round is 128 waves here. One more tile follows it, and is split in two.
  test = Prompt(DType::kFloat16, 8, 128 * 16 + 5, 520);
  ExpectRight(test);
  EXPECT_THAT(blocks_, UnorderedElementsAre(Pair("attend_general_float16_128", (128 + 2 + 3) / 4),
                                            Pair("merge_splits", 2)));
}

TEST_F(AmdAttentionTest, SplitsThatOverflowTheScratchMemoryKeepTheirBits) {
  AttentionCase test = Prompt(DType::kFloat16, 40, 9, 1900, 6, 3);
  test.problem.batch = 3;
  test.query_starts = {0, 2, 3, 9};
  test.key_starts = {0, 800, 900, 1900};
  const Result whole = Solve(test);
  ExpectAccurate(test, whole);
  EXPECT_EQ(blocks_.count("merge_splits"), 1);
  EXPECT_TRUE(SameBits(TrySolve(test, 7000).value(), whole));
  EXPECT_EQ(blocks_.count("merge_splits"), 4);
}

TEST_F(AmdAttentionTest, ValuesThatAreNotFiniteReachOnlyTheRowsThatSeeThem) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  for (const DType dtype : {DType::kFloat16, DType::kBFloat16, DType::kFloat32}) {
    AttentionCase test = Prompt(dtype, 64, 200, 200);
    test.problem.window_left = 20;
    test.problem.window_right = 0;
    Result expected = Solve(test);
    const std::pair<size_t, float> plants[] = {{30, NAN}, {63, kInfinity}, {199, -kInfinity}};
    for (const auto& [key, value] : plants) {
      const size_t dim = key % 64;
      test.v[key * 64 + dim] = value;
      for (size_t query = key; query <= std::min<size_t>(key + 20, 199); ++query) {
        expected.out[query * 64 + dim] = value;
      }
    }
    const std::vector<double> exact(expected.out.begin(), expected.out.end());
    EXPECT_TRUE(Near(Solve(test).out, exact, DType::kFloat32, 0, 1, 64)) << NameOf(dtype);
  }
}

}  // namespace
}  // namespace sidewarp::testing::amd
