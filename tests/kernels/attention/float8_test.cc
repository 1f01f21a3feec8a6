// float8 with so many queries that a Hopper card also multiplies in it.
#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "tests/kernels/attention/attention_test.h"
#include "tests/kernels/attention/reference.h"

namespace sidewarp::testing {
namespace {

using AttentionFloat8Test = AttentionTest;

// They take different tilings.
constexpr int kDims[] = {16, 80};

AttentionCase DrawFloat8(uint64_t seed, std::vector<Extra> extras) {
  // These would send the case to the kernel that the other tests cover.
  for (const Extra extra : {Extra::kFloat32, Extra::kAnyDims, Extra::kAnyGaps}) {
    std::erase(extras, extra);
  }
  extras.push_back(Extra::kFloat8);
  AttentionCase test = DrawShape(seed, extras, kManyQueries);
  DrawInputs(seed, test);
  return test;
}

TEST_P(AttentionFloat8Test, EachExtraAloneAndMixesOfThem) {
  std::vector<AttentionCase> cases;
  for (int seed = 0; seed < 3 * kExtraCount; ++seed) {
    const std::vector<Extra> alone = {static_cast<Extra>(seed)};
    cases.push_back(DrawFloat8(7000 + seed, seed < kExtraCount ? alone : DrawExtras(seed)));
  }
  ExpectAccurateAndIndependent(cases);
}

TEST_P(AttentionFloat8Test, DimsBetweenTheTunedOnes) {
  std::vector<AttentionCase> cases;
  for (const auto& [head_dim, value_dim] :
       {std::pair(32, 32), {80, 80}, {224, 224}, {16, 144}, {144, 48}, {64, 256}}) {
    AttentionCase& test =
        cases.emplace_back(SimpleCase("dims", DType::kFloat8E4M3, head_dim, kManyQueries, 140));
    test.problem.heads = 2;
    test.problem.value_dim = value_dim;
    test.problem.scale = 0.1F;
    DrawInputs(head_dim, test);
  }
  ExpectAccurateAndIndependent(cases);
}

// More tiles than a GPU has processors, so that each goes from one with NaNs to one without.
TEST_P(AttentionFloat8Test, NansInOtherProblemsHaveNoEffect) {
  for (const int dim : kDims) {
    AttentionCase clean = SimpleCase("clean", DType::kFloat8E4M3, dim, kManyQueries + 1, 130);
    clean.problem.heads = 64;
    clean.problem.window_right = 0;
    DrawInputs(0, clean);
    AttentionCase spoiled = clean;
    spoiled.problem.keys = 400;
    FillInputs(spoiled, kNan, kNan, kNan);
    const Result result = Solve(std::vector{spoiled, clean})[1];
    ExpectAccurate(clean, result);
    EXPECT_TRUE(SameBits(result, Solve(clean)));
  }
}

// Hopper sums runs of 1,536 keys apart, and has a loop of its own for calls without lse.
TEST_P(AttentionFloat8Test, SeveralRunsOfKeysWithAndWithoutLse) {
  constexpr int64_t kKeys = 3500;
  for (const auto& [head_dim, value_dim] : {std::pair(16, 16), {80, 80}, {144, 16}, {16, 144}}) {
    AttentionCase test = SimpleCase("runs", DType::kFloat8E4M3, head_dim, kManyQueries + 7, kKeys);
    test.problem.value_dim = value_dim;
    test.problem.scale = 3 / std::sqrt(static_cast<float>(head_dim));
    DrawInputs(head_dim, test);
    AttentionCase windowed = test;
    windowed.problem.window_left = 1700;
    windowed.problem.window_right = 0;
    for (AttentionCase one : {test, windowed}) {
      SCOPED_TRACE(Describe(one));
      Result result = Solve(one);
      ExpectAccurate(one, result);
      one.wants_lse = false;
      result.lse.clear();
      EXPECT_TRUE(SameBits(result, Solve(one)));
    }
  }
}

TEST_P(AttentionFloat8Test, ANanKeySpoilsTheRowsThatSeeItAndNoOthers) {
  constexpr int kDim = kDims[0];
  constexpr int64_t kTokens = 600;
  constexpr int64_t kSpoiled = 203;
  AttentionCase test = SimpleCase("nan", DType::kFloat8E4M3, kDim, kTokens, kTokens);
  test.problem.window_right = 0;
  test.wants_lse = false;
  FillInputs(test, 1, 1, 1);
  test.k[kSpoiled * kDim] = kNan;
  std::vector<double> expected(test.q.size(), kNan);
  std::fill_n(expected.begin(), kSpoiled * kDim, 1);
  EXPECT_TRUE(Near(Solve(test).out, expected, DType::kBFloat16, 0, 1, kDim));
}

// A sum that drops its low bits falls behind when all its terms have one sign: by 13% here, if it
// is left to Hopper's tensor cores. Merely rounding the output to float8 would err by up to 6%.
TEST_P(AttentionFloat8Test, ValuesOfOneSignOverALongContext) {
  for (const int dim : kDims) {
    AttentionCase test = SimpleCase("positive", DType::kFloat8E4M3, dim, kManyQueries, 8192);
    test.problem.scale = 1 / std::sqrt(static_cast<float>(dim));
    DrawInputs(0, test);
    for (float& value : test.v) value = std::abs(value);
    const std::vector<double> exact = ExactAttention(test).out;
    EXPECT_TRUE(
        Near(Solve(test).out, exact, DType::kBFloat16, 0.015 * std::ranges::max(exact), 1, dim));
  }
}

// The maximum keeps rising in the first case, and the weights keep fading in the second.
TEST_P(AttentionFloat8Test, ScoresThatDriftOverALongContext) {
  constexpr int kDim = kDims[1];
  constexpr int64_t kKeys = 3000;
  for (const float direction : {1.0F, -1.0F}) {
    AttentionCase test = SimpleCase("drift", DType::kFloat8E4M3, kDim, kManyQueries, kKeys);
    test.problem.scale = 0.125F;
    DrawInputs(0, test);
    for (int64_t query = 0; query < kManyQueries; ++query) test.q[query * kDim] = 8 * direction;
    for (int64_t key = 0; key < kKeys; ++key) {
      const int64_t step = key / 200;
      test.k[key * kDim] = static_cast<float>(step);
    }
    ExpectAccurate(test, Solve(test));
  }
}

// Each small weight is below what float8 can hold beside the large one. Together they are a sixth.
TEST_P(AttentionFloat8Test, ALongTailCountsBesideOneHeavyKey) {
  constexpr int64_t kKeys = 91136;
  constexpr float kHeavyScore = 13;
  for (const int dim : kDims) {
    for (const int64_t heavy : {int64_t{0}, kKeys / 2}) {
      AttentionCase test = SimpleCase("tail", DType::kFloat8E4M3, dim, kManyQueries, kKeys);
      test.problem.scale = 1 / static_cast<float>(dim);
      FillInputs(test, 1, 0, 1);
      std::fill_n(test.k.begin() + heavy * dim, dim, kHeavyScore);
      std::fill_n(test.v.begin() + heavy * dim, dim, 0);
      const double share = (kKeys - 1) / (kKeys - 1 + std::exp(kHeavyScore));
      EXPECT_TRUE(Near(Solve(test).out, std::vector(test.q.size(), share), DType::kBFloat16,
                       0.01 * share, 1, dim));
    }
  }
}

SW_INSTANTIATE_ON_BACKENDS(AttentionFloat8Test);

}  // namespace
}  // namespace sidewarp::testing
