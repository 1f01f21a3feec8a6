// Properties that hold for any mix of shapes, layouts and options.
#include <algorithm>
#include <iterator>
#include <optional>
#include <vector>

#include "tests/kernels/attention/attention_test.h"

namespace sidewarp::testing {
namespace {

using AttentionRandomTest = AttentionTest;

TEST_P(AttentionRandomTest, TheCore) {
  ExpectAccurateAndIndependent(Draw(1000, 100, std::vector<Extra>{}));
}

TEST_P(AttentionRandomTest, EachExtraAlone) {
  for (int extra = 0; extra < kExtraCount; ++extra) {
    ExpectAccurateAndIndependent(Draw(2000 + 10 * extra, 5, {{static_cast<Extra>(extra)}}));
  }
}

TEST_P(AttentionRandomTest, MixesOfExtras) {
  ExpectAccurateAndIndependent(Draw(3000, 100, std::nullopt));
}

TEST_P(AttentionRandomTest, NansInOtherProblemsHaveNoEffect) {
  std::vector<AttentionCase> cases = Draw(4000, 12, std::vector<Extra>{});
  std::ranges::move(Draw(4100, 12, std::nullopt), std::back_inserter(cases));
  const std::vector<Result> clean = Solve(cases);

  // Each follows a case of its class with more keys, which leaves NaNs in all that it works with.
  std::vector<AttentionCase> mixed;
  for (const AttentionCase& test : cases) {
    AttentionCase& spoiled = mixed.emplace_back(test);
    if (!test.packed() && !test.problem.mask) spoiled.problem.keys += 200;
    FillInputs(spoiled, kNan, kNan, kNan);
    mixed.push_back(test);
  }
  const std::vector<Result> results = Solve(mixed);
  for (size_t i = 0; i < cases.size(); ++i) {
    EXPECT_TRUE(SameBits(results[2 * i + 1], clean[i])) << Describe(cases[i]);
  }
}

// Sets the tokens [first, end) of `values`, which has `tokens` of them, to NaN.
void SpoilTokens(std::vector<float>& values, int64_t tokens, int64_t first, int64_t end) {
  if (first == end) return;
  const int64_t width = std::ssize(values) / tokens;
  std::fill(values.begin() + first * width, values.begin() + end * width, kNan);
}

TEST_P(AttentionRandomTest, NansInOtherSequencesHaveNoEffect) {
  std::vector<AttentionCase> cases = Draw(5000, 24, std::vector<Extra>{});
  std::ranges::move(Draw(5100, 12, {{Extra::kPacked}}), std::back_inserter(cases));
  for (AttentionCase& test : cases) {
    const int64_t batch = test.problem.batch;
    if (batch == 1) continue;
    const auto spoil_second = [&](int64_t (AttentionCase::*first)(int64_t) const, auto& values) {
      SpoilTokens(values, (test.*first)(batch), (test.*first)(1), (test.*first)(2));
    };
    Result clean = Solve(test);
    spoil_second(&AttentionCase::FirstQuery, test.q);
    spoil_second(&AttentionCase::FirstKey, test.k);
    spoil_second(&AttentionCase::FirstKey, test.v);
    Result spoiled = Solve(test);
    for (auto* values : {&clean.out, &clean.lse, &spoiled.out, &spoiled.lse}) {
      spoil_second(&AttentionCase::FirstQuery, *values);
    }
    EXPECT_TRUE(SameBits(spoiled, clean)) << Describe(test);
  }
}

// Few enough for the emulator.
using AttentionExtrasTest = AttentionTest;

TEST_P(AttentionExtrasTest, EachExtraOnce) {
  for (int extra = 0; extra < kExtraCount; ++extra) {
    ExpectAccurateAndIndependent(Draw(6000 + extra, 1, {{static_cast<Extra>(extra)}}));
  }
}

SW_INSTANTIATE_ON_DEVICES_AND_EMULATOR(AttentionExtrasTest);
SW_INSTANTIATE_ON_BACKENDS(AttentionRandomTest);
SW_INSTANTIATE_ON_AMD_EMULATOR(AttentionRandomTest);

}  // namespace
}  // namespace sidewarp::testing
