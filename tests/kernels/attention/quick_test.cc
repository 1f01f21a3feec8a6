// Small cases, most with answers worked out by hand.
#include <algorithm>
#include <cfloat>
#include <cmath>
#include <limits>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "tests/kernels/attention/attention_test.h"

namespace sidewarp::testing {
namespace {

using kernels::AttentionMask;

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr double kEmptyLse = -std::numeric_limits<double>::infinity();
constexpr AttentionMask kBoolMask = {.dtype = DType::kBool, .key_stride = 1};
constexpr AttentionMask kFloatMask = {.dtype = DType::kFloat32, .key_stride = 1};

// One sequence and head, with one number for each token.
struct KnownAnswer {
  std::vector<float> q, k, v;
  kernels::AttentionProblem options;
  std::vector<float> mask, alibi_slopes, sinks;
  std::vector<double> out, lse;
};

// The numbers go into the first of `dim` columns.
template <class Float>
std::vector<Float> Padded(const std::vector<Float>& column, int32_t dim) {
  std::vector<Float> rows(column.size() * dim);
  for (size_t i = 0; i < column.size(); ++i) rows[i * dim] = column[i];
  return rows;
}

AttentionCase ToCase(const KnownAnswer& known, DType dtype, int32_t dim) {
  AttentionCase test = {.name = absl::StrCat(NameOf(dtype), " at dim ", dim),
                        .problem = known.options,
                        .q = Padded(known.q, dim),
                        .k = Padded(known.k, dim),
                        .v = Padded(known.v, dim),
                        .mask = known.mask,
                        .alibi_slopes = known.alibi_slopes,
                        .sinks = known.sinks};
  kernels::AttentionProblem& problem = test.problem;
  problem.dtype = dtype;
  problem.batch = problem.heads = problem.kv_heads = 1;
  problem.queries = std::ssize(known.q);
  problem.keys = std::ssize(known.k);
  problem.head_dim = problem.value_dim = dim;
  return test;
}

// Adds queries of zeros behind the case's own, which keep their positions.
AttentionCase WithManyQueries(AttentionCase test) {
  kernels::AttentionProblem& problem = test.problem;
  problem.q_offset = problem.q_offset.value_or(problem.keys - problem.queries);
  problem.queries = kManyQueries;
  test.q.resize(kManyQueries * problem.head_dim);
  return test;
}

class AttentionQuickTest : public AttentionTest {
 protected:
  // In every type, at dim 1 and padded with zeros to the dims that kernels are tuned for.
  void ExpectAnswer(const KnownAnswer& known) {
    for (const int32_t dim : {1, 64, 128, 192, 256}) {
      for (const DType dtype : kAttentionTypes) ExpectAnswer(known, ToCase(known, dtype, dim));
      if (emulated()) continue;
      ExpectAnswer(known, WithManyQueries(ToCase(known, DType::kFloat8E4M3, dim)));
    }
  }

 private:
  // In the case's first rows.
  void ExpectAnswer(const KnownAnswer& known, const AttentionCase& test) {
    SCOPED_TRACE(Describe(test));
    const int32_t dim = test.problem.value_dim;
    std::vector<double> out = Padded(known.out, dim);
    for (size_t i = 0; i < out.size(); ++i) {
      if (std::isnan(known.out[i / dim])) out[i] = kNan;
    }
    Result result = Solve(test);
    result.out.resize(out.size());
    result.lse.resize(known.lse.size());
    EXPECT_TRUE(Near(result.out, out, test.problem.out_dtype(), 0, 1, dim));
    EXPECT_TRUE(Near(result.lse, known.lse, DType::kFloat32, 1e-5, 1, 1));
  }
};

TEST_P(AttentionQuickTest, ALoneKeyGetsAllTheWeightHoweverLowItsScore) {
  ExpectAnswer({.q = {-240}, .k = {250}, .v = {3}, .out = {3}});
}

TEST_P(AttentionQuickTest, ACausalQueryBeforeTheFirstKeySeesNothing) {
  ExpectAnswer({.q = {1, 1},
                .k = {0},
                .v = {7},
                .options = {.window_right = 0},
                .out = {0, 7},
                .lse = {kEmptyLse, 0}});
}

TEST_P(AttentionQuickTest, NoKeysGiveZeros) {
  ExpectAnswer({.q = {1}, .out = {0}, .lse = {kEmptyLse}});
}

TEST_P(AttentionQuickTest, CausalAlignsTheLastQueryWithTheLastKey) {
  ExpectAnswer({.q = {0}, .k = {0, 0}, .v = {0, 1}, .options = {.window_right = 0}, .out = {0.5}});
}

TEST_P(AttentionQuickTest, AnOffsetOfZeroAlignsTheFirstQueryWithTheFirstKey) {
  ExpectAnswer({.q = {0},
                .k = {0, 0},
                .v = {0, 1},
                .options = {.q_offset = 0, .window_right = 0},
                .out = {0}});
}

TEST_P(AttentionQuickTest, AWindowIncludesBothEnds) {
  ExpectAnswer({.q = {0, 0, 0},
                .k = {0, 0, 0},
                .v = {0, 1, 2},
                .options = {.window_left = 1, .window_right = 0},
                .out = {0, 0.5, 1.5}});
}

TEST_P(AttentionQuickTest, ANanInAMaskedKeyHasNoEffect) {
  KnownAnswer known = {
      .q = {1}, .k = {0, kNan}, .v = {4, 9}, .options = {.mask = kBoolMask}, .out = {4}};
  known.mask = {1, 0};
  ExpectAnswer(known);
  known.options.mask = kFloatMask;
  known.mask = {0, -kInfinity};
  ExpectAnswer(known);
}

TEST_P(AttentionQuickTest, ANanKeySpoilsOnlyTheRowsThatSeeIt) {
  ExpectAnswer(
      {.q = {1, 1}, .k = {0, kNan}, .v = {4, 9}, .options = {.window_right = 0}, .out = {4, kNan}});
}

TEST_P(AttentionQuickTest, ANanQuerySpoilsOnlyItsOwnRow) {
  KnownAnswer known = {.q = {kNan, 0}, .k = {1, 1}, .v = {2, 4}, .out = {kNan, 3}};
  ExpectAnswer(known);
  known.options.softcap = 1;
  ExpectAnswer(known);
}

TEST_P(AttentionQuickTest, ASinkCountsOnce) {
  ExpectAnswer({.q = {0},
                .k = {0},
                .v = {1},
                .options = {.sinks = nullptr},
                .sinks = {0},
                .out = {0.5},
                .lse = {std::log(2.0)}});
}

TEST_P(AttentionQuickTest, AlibiLowersAScoreByItsDistanceEitherWay) {
  ExpectAnswer({.q = {0},
                .k = {0, 0, 0},
                .v = {4, 0, 8},
                .options = {.q_offset = 1, .alibi_slopes = nullptr},
                .alibi_slopes = {std::log(2.0f)},
                .out = {3},
                .lse = {std::log(2.0)}});
}

TEST_P(AttentionQuickTest, SoftcapDoesNotUndoAMask) {
  ExpectAnswer({.q = {1},
                .k = {1, 1},
                .v = {2, 100},
                .options = {.softcap = 1, .mask = kFloatMask},
                .mask = {0, -kInfinity},
                .out = {2}});
}

TEST_P(AttentionQuickTest, TheLowestFloatOnAWholeTileLeavesTheKeyAfterIt) {
  KnownAnswer known = {.q = {1},
                       .k = std::vector<float>(129, 1),
                       .v = std::vector<float>(129, 100),
                       .options = {.mask = kFloatMask},
                       .mask = std::vector<float>(129, -FLT_MAX),
                       .out = {5},
                       .lse = {1}};
  known.v.back() = 5;
  known.mask.back() = 0;
  ExpectAnswer(known);
}

TEST_P(AttentionQuickTest, EachRoundModeTreatsTiesItsOwnWay) {
  constexpr float kStep = 0x1p-7f;  // Between the bfloat16 numbers from 1 to 2.
  const std::pair<RoundMode, std::vector<float>> answers[] = {
      {RoundMode::kNearestEven, {1, 1 + 2 * kStep, -1}},
      {RoundMode::kNearestAway, {1 + kStep, 1 + 2 * kStep, -1 - kStep}},
      {RoundMode::kTowardZero, {1, 1 + kStep, -1}}};
  for (const auto& [mode, answer] : answers) {
    // The mean of two neighbouring numbers is a tie.
    AttentionCase test = SimpleCase("ties", DType::kBFloat16, 64, 1, 2);
    test.problem.round_mode = mode;
    FillInputs(test, 0, 0, 0);
    std::ranges::copy(std::vector{1.0f, 1 + kStep, -1.0f}, test.v.begin());
    std::ranges::copy(std::vector{1 + kStep, 1 + 2 * kStep, -1 - kStep}, test.v.begin() + 64);
    std::vector<float> out = Solve(test).out;
    out.resize(answer.size());
    EXPECT_EQ(out, answer) << Describe(test);
  }
}

TEST_P(AttentionQuickTest, AFewRandomCases) {
  ExpectAccurateAndIndependent(Draw(0, 12, std::vector<Extra>{}));
  ExpectAccurateAndIndependent(Draw(12, 8, std::nullopt));
}

SW_INSTANTIATE_ON_DEVICES_AND_EMULATOR(AttentionQuickTest);

}  // namespace
}  // namespace sidewarp::testing
