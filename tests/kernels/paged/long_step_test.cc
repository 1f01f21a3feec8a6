// Steps so long that a Hopper card gives them to its wgmma kernel.
#include <algorithm>
#include <cmath>
#include <vector>

#include "tests/kernels/paged/paged_test.h"

namespace sidewarp::testing {
namespace {

class PagedLongStepTest : public PagedTest {};

// The pool is all NaNs but for the cached tokens, so each end of a sequence is followed by some.
TEST_P(PagedLongStepTest, QuickOnesInEveryTypeAndWidth) {
  const Heads shapes[] = {{2, 1, 64}, {2, 2, 128}, {1, 1, 192, 128}, {1, 1, 256}, {3, 1, 24, 80}};
  for (const DType stored : {DType::kFloat16, DType::kBFloat16}) {
    for (const Heads& heads : shapes) {
      ExpectRight(StepsOf(stored, heads, {{{0, 161}, {45, 130}, {3, 2, 0}, {7}}}));
    }
  }
}

TEST_P(PagedLongStepTest, EndAnywhereInABoxOrAPage) {
  std::vector<PagedCase> cases;
  for (const int64_t keys : {127, 128, 129, 143, 144, 145, 193}) {
    // Ten heads are more than a page holds.
    cases.push_back(StepsOf(DType::kBFloat16, {10, 10, 128, 96}, {{{keys - 90, 90}}}));
  }
  ExpectRightAndIndependent(cases);
}

TEST_P(PagedLongStepTest, AWindowNeedsNoPagesBehindIt) {
  for (const int64_t left : {0, 15, 64, 300}) {
    PagedCase test = StepsOf(DType::kBFloat16, {4, 4, 256}, {{{448, 130}, {391, 200}, {2, 100}}});
    test.whole.problem.window_left = left;
    FreePagesBehindWindow(test);
    ASSERT_GT(test.sequences[0].first_token, 0);
    ExpectRight(test);
  }
}

TEST_P(PagedLongStepTest, AttendWithoutAppendingAndToNothing) {
  ExpectRight(StepsOf(DType::kBFloat16, {}, {{{150, 0, 100}, {0, 0, 100}}}));
  PagedCase test = StepsOf(DType::kBFloat16, {}, {{{30, 400}}});
  test.whole.problem.q_offset = -250;
  ExpectRight(test);
}

TEST_P(PagedLongStepTest, ReachPagesBeyond32Bits) {
  for (const int bits : {31, 32, 34}) {
    PagedCase test = StepsOf(DType::kBFloat16, {8, 8, 64}, {{{200, 100}}});
    test.first_page = (uint64_t{1} << bits) / kernels::kPageBytes - 2;
    ExpectRight(test);
  }
}

TEST_P(PagedLongStepTest, ALaunchForEachKvHeadGivesTheBitsOfOne) {
  PagedCase test = StepsOf(DType::kBFloat16, {6, 3, 64}, {{{300, 200}, {0, 100}}});
  test.whole.problem.sinks = test.whole.problem.alibi_slopes = nullptr;
  test.whole.sinks = {6, -INFINITY, 0, 9, 1, 2};
  test.whole.alibi_slopes = {0.001F, 0, 0.5F, 0.01F, 0.1F, 0.2F};
  const PlacedCase placed(test, runner());
  kernels::PagedAttentionProblem slice = placed.problem();
  for (const int32_t head : {2, 0, 1}) {
    EXPECT_FALSE(placed.CheckPages(runner()).ok()) << "a head was appended too early";
    slice.first_kv_head = head;
    slice.end_kv_head = head == 2 ? 100 : head + 1;
    ASSERT_EQ(runner().Run<kernels::PagedAttentionProblem>(device().paged_attention(), {{&slice}}),
              absl::OkStatus());
  }
  const Result result = placed.Read(runner());
  ExpectAccurate(AsStored(test), result);
  EXPECT_TRUE(SameBits(result, Solve(test)));
}

// Alone, the second case leaves processors idle, and Hopper cuts its tiles into parts.
TEST_P(PagedLongStepTest, MoreTilesThanADeviceHasProcessors) {
  std::vector<Step> steps(12);
  for (int64_t i = 0; i < std::ssize(steps); ++i) steps[i] = {i * i * 5, 100 + i};
  ExpectRightAndIndependent(std::vector{StepsOf(DType::kFloat16, {32, 2, 16}, steps),
                                        StepsOf(DType::kFloat16, {4, 2, 16}, {{{70, 400}}})});
}

SW_INSTANTIATE_ON_BACKENDS(PagedLongStepTest);

}  // namespace
}  // namespace sidewarp::testing
