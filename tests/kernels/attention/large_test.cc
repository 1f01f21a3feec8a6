// Sizes at which counters overflow, errors add up, or a kernel's workers take many turns.
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <memory>
#include <numeric>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "tests/kernels/attention/attention_test.h"
#include "tests/kernels/attention/placement.h"

namespace sidewarp::testing {
namespace {

class AttentionLargeTest : public AttentionTest {
 protected:
  // Adds the case, with the usual scale and random inputs.
  void Add(AttentionCase test, int32_t heads, int32_t kv_heads) {
    test.problem.heads = heads;
    test.problem.kv_heads = kv_heads;
    test.problem.scale = 1 / std::sqrt(static_cast<float>(test.problem.head_dim));
    DrawInputs(cases_.size(), test);
    cases_.push_back(std::move(test));
  }

  std::vector<AttentionCase> cases_;
};

TEST_P(AttentionLargeTest, EachOf65536SequencesOfOneTokenGetsItsOwnValue) {
  AttentionCase batch = SimpleCase("a batch", DType::kBFloat16, 64, 1, 1);
  batch.problem.batch = 65536;
  Add(batch, 1, 1);
  // More than one plan of the mma.sync kernel has room for.
  constexpr int64_t kPacked = 80000;
  AttentionCase packed = SimpleCase("packed", DType::kBFloat16, 64, kPacked, kPacked);
  packed.problem.batch = kPacked;
  packed.query_starts.resize(kPacked + 1);
  std::iota(packed.query_starts.begin(), packed.query_starts.end(), 0);
  packed.key_starts = packed.query_starts;
  Add(packed, 1, 1);
  for (const AttentionCase& test : cases_) {
    const std::vector<double> values(test.v.begin(), test.v.end());
    EXPECT_TRUE(Near(Solve(test).out, values, DType::kBFloat16, 0, 1, 64)) << test.name;
  }
}

TEST_P(AttentionLargeTest, ALongDecodeHasTheSameBitsAloneAndAmong63Others) {
  for (int64_t i = 0; i < 64; ++i) {
    const int64_t keys = i == 31 ? 8192 : 1 + 13 * i;
    Add(SimpleCase(absl::StrCat(keys, " keys"), DType::kBFloat16, 128, 1, keys), 4, 1);
  }
  ExpectAccurateAndIndependent(cases_);
}

// Keys are split among blocks or threads, and here most splits see none of theirs.
TEST_P(AttentionLargeTest, ALongDecodeWhoseMaskHidesWholeSplits) {
  constexpr int64_t kKeys = 5000;
  for (const int64_t shown : {0, 1, 700}) {
    for (const bool sinks : {false, true}) {
      AttentionCase test = SimpleCase(absl::StrCat(shown, " shown"), DType::kFloat32, 32, 1, kKeys);
      test.problem.heads = 3;
      DrawInputs(shown, test);
      test.problem.mask = {.dtype = DType::kBool, .key_stride = 1};
      test.mask.assign(kKeys, 0);
      std::fill_n(test.mask.begin() + 2000, shown, 1);
      if (sinks) test.problem.sinks = nullptr;
      if (sinks) test.sinks = {-1, 2, 50};
      cases_.push_back(test);
    }
  }
  ExpectAccurateAndIndependent(cases_);
}

TEST_P(AttentionLargeTest, ABatchWhoseSplitsOverflowAnyScratchGivesEachItsSoloBits) {
  // All sequences read the same inputs, and write their own outputs.
  constexpr int64_t kBatch = 1200;
  AttentionCase test = SimpleCase("one of many", DType::kBFloat16, 8, 16, 1024);
  test.problem.value_dim = 256;
  test.wants_lse = false;
  Add(test, 1, 1);
  Placement placement(cases_[0]);
  kernels::AttentionProblem problem =
      placement.ProblemAt(runner().Upload(placement.Image()).value());
  // Rows that start at odd multiples of 8 bytes keep it from the wgmma kernel.
  constexpr int64_t kOutSize = int64_t{16} * 260;
  const size_t bytes = kBatch * kOutSize * sizeof(uint16_t);
  problem.out = {runner().Upload(std::vector<std::byte>(bytes)).value(), kOutSize, 260, 0};
  problem.q.batch_stride = problem.k.batch_stride = problem.v.batch_stride = 0;
  const auto solve = [&](int64_t batch) {
    problem.batch = batch;
    EXPECT_EQ(runner().Run<kernels::AttentionProblem>(device().attention(), {{&problem}}),
              absl::OkStatus());
    return runner().Download(problem.out.data, bytes / kBatch * batch).value();
  };
  const std::vector<std::byte> solo = solve(1), all = solve(kBatch);
  ASSERT_NE(solo, std::vector<std::byte>(solo.size()));
  for (int64_t i = 0; i < kBatch; ++i) {
    ASSERT_TRUE(std::equal(solo.begin(), solo.end(), &all[i * solo.size()])) << i;
  }
}

TEST_P(AttentionLargeTest, TheMeanOf131072OnesIsOne) {
  constexpr int64_t kKeys = 131072;
  for (const auto& [dtype, queries] : {std::pair<DType, int64_t>{DType::kBFloat16, 1},
                                       {DType::kFloat8E4M3, 1},
                                       {DType::kFloat8E4M3, kManyQueries}}) {
    AttentionCase test = SimpleCase("ones", dtype, 128, queries, kKeys);
    FillInputs(test, 0, 1, 1);
    const Result result = Solve(test);
    EXPECT_EQ(result.out, std::vector<float>(128 * queries, 1)) << Describe(test);
    EXPECT_NEAR(result.lse[0], std::log(kKeys), 1e-4) << Describe(test);
  }
}

// A kernel has no memory but its plan's and what it took at start. Scores for all pairs of these
// tokens would take 64 GiB.
TEST_P(AttentionLargeTest, APromptOf131072TokensNeedsNoMoreMemoryThanAShortOne) {
  constexpr int64_t kTokens = 131072;
  constexpr int32_t kDim = 16;
  for (const DType dtype : {DType::kBFloat16, DType::kFloat8E4M3}) {
    AttentionCase test = SimpleCase("long", dtype, kDim, kTokens, kTokens);
    test.problem.window_right = 0;
    const AttentionCase brief = SimpleCase("short", dtype, kDim, 1024, 1024);
    EXPECT_EQ(device().attention().PlanBytes(Placement(test).problem()),
              device().attention().PlanBytes(Placement(brief).problem()));
    if (device().info().is_host) continue;  // It would take minutes.

    // Each query gets the share of its keys that lie in the later half.
    FillInputs(test, 0, 1, 1);
    std::fill_n(test.v.begin(), kTokens / 2 * kDim, 0);
    std::vector<double> shares;
    for (int64_t seen = 1; seen <= kTokens; ++seen) {
      shares.insert(shares.end(), kDim,
                    std::max(1 - 0.5 * kTokens / static_cast<double>(seen), 0.0));
    }
    EXPECT_TRUE(Near(Solve(test).out, shares, DType::kBFloat16, 0, 1, kDim)) << Describe(test);
  }
}

TEST_P(AttentionLargeTest, SevenHeadsShareOneKvHeadAtUnusualDims) {
  for (const DType dtype : kAttentionTypes) {
    for (const int32_t dim : {32, 64, 80, 224}) {
      Add(SimpleCase(absl::StrCat(NameOf(dtype), " at dim ", dim), dtype, dim, 30, 140), 7, 1);
    }
  }
  ExpectAccurateAndIndependent(cases_);
}

TEST_P(AttentionLargeTest, LongPrefills) {
  AttentionCase causal = SimpleCase("causal", DType::kFloat16, 128, 1100, 1100);
  causal.problem.window_right = 0;
  Add(causal, 1, 1);
  Add(SimpleCase("cross", DType::kFloat16, 64, 200, 4100), 1, 1);
  ExpectAccurateAndIndependent(cases_);
}

TEST_P(AttentionLargeTest, MoreTilesThanADeviceHasProcessors) {
  for (const int32_t dim : {64, 128}) {
    // Workers meet tiles with no keys, with one tile of them and with several, in every order.
    for (const int64_t keys : {0, 5, 260}) {
      AttentionCase test = SimpleCase(absl::StrCat(keys, " keys"), DType::kFloat16, dim, 3, keys);
      test.problem.batch = 150;
      test.problem.window_right = 0;
      Add(test, 2, 1);
    }
  }
  ExpectAccurateAndIndependent(cases_);
}

// Hopper cuts the tiles of a launch's last wave into parts. Here the crowds, which have no keys,
// are the last waves, so each case runs in whole tiles when fused and in parts when alone.
TEST_P(AttentionLargeTest, ACaseHasTheSameBitsOnAnIdleDeviceAndAheadOfACrowd) {
  constexpr int64_t kCrowd = 200;
  for (int seed = 0; seed < 2 * kExtraCount; ++seed) {
    std::vector<Extra> extras = {static_cast<Extra>(seed / 2)};
    if (seed % 2 == 1) extras.push_back(Extra::kFloat8);
    AttentionCase test = DrawShape(8000 + seed, extras, kManyQueries);
    DrawInputs(seed, test);
    const kernels::AttentionProblem& like = test.problem;
    AttentionCase crowd = SimpleCase("crowd", like.dtype, like.head_dim, kManyQueries + kCrowd, 0);
    crowd.problem.value_dim = like.value_dim;
    crowd.problem.batch = kCrowd + 1;
    crowd.query_starts.resize(kCrowd + 1);
    std::iota(crowd.query_starts.begin(), crowd.query_starts.end(), 0);
    crowd.query_starts.push_back(crowd.problem.queries);
    crowd.key_starts.resize(crowd.query_starts.size());
    Add(crowd, 1, 1);
    cases_.push_back(std::move(test));
  }
  ExpectAccurateAndIndependent(cases_);
}

// Three copies of one sequence lie 2^31 elements apart. The memory between them is never touched.
TEST_P(AttentionLargeTest, SequencesPast32BitIndicesGiveWhatTheFirstGives) {
  constexpr int64_t kStride = int64_t{1} << 31;
  constexpr int64_t kCopies = 3;
  AttentionCase test = SimpleCase("far apart", DType::kBFloat16, 64, 70, 130);
  test.wants_lse = false;
  Add(test, 2, 1);
  Placement placement(cases_[0]);
  const std::vector<std::byte> image = placement.Image();
  const size_t spacing = kStride * SizeOf(test.problem.dtype);
  const auto memory = device().Allocate((kCopies - 1) * spacing + image.size());
  if (!memory.ok()) GTEST_SKIP() << "skipped: " << memory.status();

  kernels::AttentionProblem problem = placement.ProblemAt(memory->data());
  problem.batch = kCopies;
  problem.q.batch_stride = problem.k.batch_stride = problem.v.batch_stride = kStride;
  problem.out.batch_stride = kStride;
  const std::unique_ptr<kernels::Stream> stream = device().CreateStream().value();
  for (int64_t i = 0; i < kCopies; ++i) {
    ASSERT_EQ(stream->Copy(memory->data() + i * spacing, image.data(), image.size()),
              absl::OkStatus());
  }
  ASSERT_EQ(stream->Synchronize(), absl::OkStatus());
  ASSERT_EQ(runner().Run<kernels::AttentionProblem>(device().attention(), {{&problem}}),
            absl::OkStatus());

  const auto result_of = [&](int64_t copy) {
    auto after = runner().Download(memory->data() + copy * spacing, image.size());
    return placement.Read(image, std::move(after).value()).value();
  };
  ExpectAccurate(cases_[0], result_of(0));
  for (int64_t i = 1; i < kCopies; ++i) EXPECT_TRUE(SameBits(result_of(i), result_of(0))) << i;
}

SW_INSTANTIATE_ON_BACKENDS(AttentionLargeTest);

}  // namespace
}  // namespace sidewarp::testing
