// What every backend's paged attention kernel must do.
#include "tests/kernels/paged/paged_test.h"

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

namespace sidewarp::testing {
namespace {

constexpr DType kBFloat16 = DType::kBFloat16;
constexpr DType kFloat8 = DType::kFloat8E4M3;
constexpr DType kPageTypes[] = {DType::kFloat32, DType::kFloat16, kBFloat16, kFloat8};

// Small enough for compute-sanitizer.
class PagedQuickTest : public PagedTest {};

PagedCase Steps(DType stored, Heads heads, std::initializer_list<Step> steps) {
  return StepsOf(stored, heads, steps);
}

// Sets all heads' key or value at one token of the first sequence.
void SetToken(std::vector<float>& rows, const PagedCase& test, int64_t token, float value) {
  const int64_t size = std::ssize(rows) / test.whole.problem.keys;
  std::fill_n(rows.begin() + token * size, size, value);
}

TEST_P(PagedQuickTest, DecodesInEveryTypeAndWidth) {
  for (const DType stored : kPageTypes) {
    for (const int32_t dim : {64, 128, 256}) {
      ExpectRight(Steps(stored, {8, 2, dim}, {{300}, {0}, {70, 3}}));
    }
  }
}

TEST_P(PagedQuickTest, TakesPromptsInEveryTypeAndWidth) {
  for (const DType stored : kPageTypes) {
    for (const int32_t dim : {64, 128, 256}) {
      ExpectRight(Steps(stored, {2, 1, dim}, {{0, 70}, {60, 20}, {9}}));
    }
  }
}

TEST_P(PagedQuickTest, TakesAnyDimsAndGroups) {
  const Heads shapes[] = {{7, 1, 32}, {7, 1, 80}, {2, 1, 224}, {6, 2, 33, 7}, {3, 3, 1, 129}};
  for (const DType stored : kPageTypes) {
    for (const Heads& heads : shapes) ExpectRight(Steps(stored, heads, {{130}, {3, 18}, {64, 2}}));
  }
}

TEST_P(PagedQuickTest, UsesQueriesAndNewTokensInHostMemory) {
  PagedCase test = Steps(kBFloat16, {8, 2}, {{500}});
  test.in_host_memory = true;
  ExpectRight(test);
}

TEST_P(PagedQuickTest, ALoneStepHasTheBitsThatItHasBesideOneOfAnotherLength) {
  // Alone, its splits can be a cluster.
  for (const DType stored : kPageTypes) {
    std::vector cases = {Steps(stored, {4, 1, 128}, {{1024}}),
                         Steps(stored, {9, 1, 80}, {{200, 2}})};
    cases[0].in_host_memory = true;
    ExpectRightAndIndependent(cases);
  }
}

TEST_P(PagedQuickTest, TakesScoresOfAnySizeAndSign) {
  for (const float scale : {0.0F, -0.2F, 0x1p-120F, 12.0F, 0x1p40F}) {
    for (const DType stored : {DType::kFloat16, kFloat8}) {
      PagedCase test = Steps(stored, {2, 1, 64}, {{150}, {130, 17}});
      test.whole.problem.scale = scale;
      ExpectRight(test);
    }
  }
}

TEST_P(PagedQuickTest, AppendsWithoutQueriesAndAttendsWithoutAppending) {
  for (const DType stored : kPageTypes) {
    ExpectRight(Steps(stored, {}, {{5, 40, 0}, {9, 1, 0}}));
    ExpectRight(Steps(stored, {}, {{70, 0, 9}, {4, 0, 0}, {0, 0, 1}, {1, 2, 0}}));
  }
}

TEST_P(PagedQuickTest, AppendsTokensThatNoQuerySees) {
  for (const int64_t offset : {-5, 0, 303, 1000}) {
    PagedCase test = Steps(kBFloat16, {}, {{300, 8, 1}});
    test.whole.problem.q_offset = offset;
    test.whole.problem.window_left = 2;
    ExpectRight(test);
  }
}

TEST_P(PagedQuickTest, ReachesPagesBeyond32Bits) {
  // Each time the pages lie on both sides of 2^31, 2^32, 2^33 or 2^34 bytes.
  for (const int bits : {31, 32, 33, 34}) {
    for (const DType stored : {kBFloat16, kFloat8}) {
      PagedCase test = Steps(stored, {8, 8}, {{130}, {0, 20}});
      test.first_page = (uint64_t{1} << bits) / kernels::kPageBytes - 2;
      ExpectRight(test);
    }
  }
}

TEST_P(PagedQuickTest, RoundsToFloat8ToNearestEvenAndSaturates) {
  // Every bfloat16 from 2^-12 to 2^10, and so every tie.
  for (const int64_t tokens : {12, 24}) {
    PagedCase test = Steps(kFloat8, {1, 1, 256}, {{0, tokens, tokens == 12 ? 1 : 0}});
    test.sequences[0].key_scale = test.sequences[0].value_scale = 1;
    for (size_t i = 0; i < test.whole.k.size(); ++i) {
      test.whole.k[i] = BFloat16ToFloat(((127 - 12) << 7) + i % (23 << 7));
      test.whole.v[i] = -test.whole.k[i];
    }
    std::ranges::copy(std::vector{NAN, INFINITY, -INFINITY, -0.0F}, test.whole.v.end() - 4);
    Solve(test);
  }
}

TEST_P(PagedQuickTest, QueriesOnFloat8PagesKeepTheRangeOfBFloat16) {
  for (const float size : {0x1p-40F, 0x1p40F}) {
    PagedCase test = Steps(kFloat8, {}, {{100}});
    for (float& q : test.whole.q) q *= size;
    test.whole.problem.scale /= size;
    ExpectRight(test);
  }
}

TEST_P(PagedQuickTest, NansInMaskedKeysAndValuesChangeNoBit) {
  for (const DType stored : kPageTypes) {
    for (const int64_t queries : {1, 20}) {
      PagedCase test = Steps(stored, {}, {{100, queries}});
      test.whole.problem.mask = {.dtype = DType::kBool, .key_stride = 1};
      test.whole.mask.assign(test.whole.problem.keys, 1);
      const int64_t hidden[] = {0, 37, 100};
      for (const int64_t token : hidden) test.whole.mask[token] = 0;
      SCOPED_TRACE(Describe(test));
      const Result clean = Solve(test);
      for (const int64_t token : hidden) {
        SetToken(test.whole.k, test, token, NAN);
        if (HidesValues()) SetToken(test.whole.v, test, token, token == 0 ? INFINITY : NAN);
      }
      EXPECT_TRUE(SameBits(clean, Solve(test)));
    }
  }
}

TEST_P(PagedQuickTest, ANanValueSpoilsOnlyTheRowsThatSeeIt) {
  if (!HidesValues()) GTEST_SKIP() << "skipped: the CPU gives hidden values a weight of 0";
  for (const DType stored : kPageTypes) {
    for (const int64_t queries : {1, 6, 24}) {
      PagedCase test = Steps(stored, {}, {{70, queries}});
      test.whole.problem.window_left = 2;
      // The first query sees one and the last another. The third lies just behind all windows.
      const int64_t token_size = int64_t{2} * 128;
      test.whole.v[68 * token_size + 5] = NAN;
      test.whole.v[(69 + queries) * token_size + 128 + 126] = NAN;
      SetToken(test.whole.v, test, 67, NAN);
      ExpectRight(test);
    }
  }
}

TEST_P(PagedTest, CrossesTheEdgesOfPagesAndTiles) {
  for (const DType stored : {kBFloat16, kFloat8, DType::kFloat32}) {
    const Heads heads = {10, 10, 128};  // More than a page holds, of the wider types.
    const int64_t edge = kernels::PageLayout::For(stored, 10, 128, 128).page_tokens;
    ExpectRight(Steps(stored, heads, {{edge - 1}, {edge}, {edge - 2, 4}, {edge - 9, 20, 2}}));
  }
}

TEST_P(PagedTest, AWindowNeedsNoPagesBehindIt) {
  for (const int64_t left : {0, 63, 64, 300}) {
    PagedCase test = Steps(kBFloat16, {4, 4, 256}, {{448}, {400, 5}, {390, 34}, {2}});
    test.whole.problem.window_left = left;
    FreePagesBehindWindow(test);
    ASSERT_GT(test.sequences[0].first_token, 0);
    ExpectRight(test);
  }
}

TEST_P(PagedTest, MergesTheSplitsOfALongContextWithOneSink) {
  for (const DType stored : kPageTypes) {
    for (const Step& step : {Step{2500}, Step{1100, 5}, Step{1100, 10}}) {
      PagedCase test = Steps(stored, {4, 1, 64, 40}, {step});
      test.whole.problem.sinks = test.whole.problem.alibi_slopes = nullptr;
      test.whole.sinks = {6, -INFINITY, 0, 9};
      test.whole.alibi_slopes = {0.001F, 0, 0.5F, 0.01F};
      ExpectRight(test);
    }
  }
}

TEST_P(PagedTest, TakesMoreTilesThanABlockListsAndMoreSplitsThanItMergesAtOnce) {
  ExpectRight(Steps(DType::kFloat32, {1, 1, 130, 8}, {{9000}}));
  ExpectRight(Steps(kBFloat16, {3, 1, 8}, {{16500}}));
}

TEST_P(PagedTest, ALaunchForEachKvHeadGivesTheBitsOfOne) {
  const PagedCase test = Steps(kBFloat16, {6, 3, 64}, {{1100}, {1030, 20}, {3, 1, 0}});
  const PlacedCase placed(test, runner());
  PagedAttentionProblem slice = placed.problem();
  for (const int32_t head : {2, 0, 1}) {
    slice.first_kv_head = head;
    slice.end_kv_head = head == 2 ? 100 : head + 1;
    ASSERT_EQ(runner().Run<PagedAttentionProblem>(device().paged_attention(), {{&slice}}),
              absl::OkStatus());
    if (head == 0) {
      EXPECT_FALSE(placed.CheckPages(runner()).ok()) << "the last head was appended too early";
    }
  }
  EXPECT_TRUE(SameBits(placed.Read(runner()), Solve(test)));
}

TEST_P(PagedTest, AStepThatPromisesToSignalItsEndDoes) {
  const auto plan = kernels::PlanBuffer::Create(device()).value();
  const auto stream = device().CreateStream().value();
  for (const Step& step : {Step{700}, Step{3}, Step{3, 40, 0}, Step{600, 20}}) {
    const PagedCase test = Steps(kBFloat16, {}, {step, {5}});
    const PlacedCase placed(test, runner());
    kernels::PlanMemory memory = plan.memory();
    memory.finish = plan.finish();
    *memory.finish = kernels::FinishState::kUnknown;
    ASSERT_EQ(device().paged_attention().Launch({{&placed.problem()}}, memory, *stream),
              absl::OkStatus());
    ASSERT_EQ(stream->Synchronize(), absl::OkStatus());
    const bool promises = GetParam() != "cpu" && device().info().backend != "hip";
    EXPECT_EQ(*memory.finish,
              promises ? kernels::FinishState::kFinished : kernels::FinishState::kUnknown);
    EXPECT_TRUE(SameBits(placed.Read(runner()), Solve(test)));
  }
}

TEST_P(PagedTest, RaggedDecodesKeepTheirBitsWhenFused) {
  // So many that their plan is too large for a kernel's arguments.
  std::vector<PagedCase> cases;
  for (int i = 0; i < Fewer(96); ++i) {
    std::vector<Step> steps(12, {i});
    steps[0] = {i * i * 37 % 900, 1 + i % 4};
    const int32_t kv_heads = 1 + i % 2;
    const Heads heads = {kv_heads * (1 + i % 7), kv_heads, 64, 64 - i % 3 * 8};
    cases.push_back(StepsOf(kBFloat16, heads, steps));
    if (i % 3 == 0) cases.back().whole.problem.softcap = 2;
    if (i % 5 == 0) cases.back().whole.problem.window_left = 200;
  }
  ExpectRightAndIndependent(cases);
}

TEST_P(PagedTest, RandomMixesOfOptionsKeepTheirBitsWhenFused) {
  std::vector<PagedCase> cases;
  for (int seed = 0; seed < Fewer(100); ++seed) {
    std::vector<Extra> extras = DrawExtras(seed);
    if (seed % 2 == 0) std::erase(extras, Extra::kFloat32);
    cases.push_back(DrawPagedCase(seed, extras));
  }
  ExpectRightAndIndependent(cases);
}

SW_INSTANTIATE_ON_DEVICES_AND_EMULATOR(PagedQuickTest);
SW_INSTANTIATE_ON_DEVICES_AND_EMULATOR(PagedTest);

}  // namespace
}  // namespace sidewarp::testing
