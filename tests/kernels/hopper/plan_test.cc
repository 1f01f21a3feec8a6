// The parts of the Hopper backend that need no GPU: what it accepts, and how it cuts up a launch.
#include <algorithm>
#include <array>
#include <deque>
#include <functional>
#include <numeric>
#include <random>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "kernels/cuda/hopper/limits.h"
#include "kernels/cuda/hopper/planner.h"
#include "kernels/cuda/hopper/work.h"

namespace sidewarp::kernels::cuda::hopper {
namespace {

using ::testing::HasSubstr;

constexpr size_t kTilingIndex = 1;
constexpr Tiling kTiling = kTilings[kTilingIndex];

AttentionProblem Plain(int64_t batch, int32_t heads, int64_t tokens) {
  return {.dtype = DType::kBFloat16,
          .batch = batch,
          .queries = tokens,
          .keys = tokens,
          .heads = heads,
          .kv_heads = heads,
          .head_dim = kTiling.head_dim,
          .value_dim = kTiling.value_dim};
}

struct Item {
  Segment segment;
  Work work;
};

// A plan with its memory.
class WrittenPlan {
 public:
  WrittenPlan(std::span<const Task> tasks, size_t most_bytes, int64_t band_bytes)
      : memory_(most_bytes / sizeof(Request) + 1),
        plan_(WritePlan(tasks, kTilingIndex, band_bytes,
                        reinterpret_cast<std::byte*>(memory_.data()))) {
    EXPECT_LE(plan_.bytes, most_bytes);
  }

  const uint32_t* words() const { return reinterpret_cast<const uint32_t*>(memory_.data()); }
  const Request& request(size_t index) const { return plan_.requests[index]; }

  // In the order in which so many blocks draw them. A lone block gets only whole ones.
  std::vector<Item> Items(int blocks = 1) const {
    const Deal deal = DealItems(plan_, kTiling, blocks);
    std::vector<Item> items;
    for (int64_t draw = 0; draw < deal.draws; ++draw) {
      const auto [item, rows] = LocateDraw(deal, draw, kTiling.tile_queries());
      const auto segment = std::ranges::upper_bound(plan_.segments, item, {}, &Segment::end_item);
      const Work whole =
          LocateWork(request(segment->request), *segment, segment->end_item - 1 - item,
                     kTiling.tile_queries(), kTiling.tile_keys);
      items.push_back({*segment, PartOf(whole, rows, kTiling.tile_keys)});
    }
    return items;
  }

 private:
  std::vector<Request> memory_;
  Plan plan_;
};

std::vector<Item> ItemsOf(const std::vector<AttentionProblem>& problems, int64_t band_bytes,
                          int blocks = 1) {
  std::vector<Task> tasks;
  size_t bytes = 0;
  for (const AttentionProblem& problem : problems) {
    tasks.push_back({problem});
    bytes += PlanBytesOf(problem);
  }
  return WrittenPlan(tasks, bytes, band_bytes).Items(blocks);
}

class HopperPlanTest : public ::testing::TestWithParam<int> {
 protected:
  HopperPlanTest() {
    for (int64_t count = Draw(1, 6); count > 0; --count) problems_.push_back(DrawProblem());
    items_ = ItemsOf(problems_, Draw(0, 1 << 20));
  }

  int64_t Draw(int64_t low, int64_t high) {
    return std::uniform_int_distribution(low, high)(random_);
  }

  std::span<const int64_t> DrawStarts(int64_t batch, int64_t tokens) {
    std::vector<int64_t>& starts = starts_.emplace_back(std::vector<int64_t>{0, tokens});
    while (std::ssize(starts) <= batch) starts.push_back(Draw(0, tokens));
    std::ranges::sort(starts);
    return starts;
  }

  AttentionProblem DrawProblem() {
    AttentionProblem problem = Plain(Draw(1, 3), static_cast<int32_t>(Draw(1, 3)), Draw(1, 400));
    problem.heads *= static_cast<int32_t>(Draw(1, 3));
    problem.keys = std::max<int64_t>(Draw(-50, 500), 0);
    const auto maybe = [&](int64_t low, int64_t high) -> std::optional<int64_t> {
      if (Draw(0, 1) == 0) return std::nullopt;
      return Draw(0, 7) == 0 ? kMaxPosition : Draw(low, high);
    };
    problem.q_offset = maybe(-300, 600);
    problem.window_left = maybe(0, 200);
    problem.window_right = maybe(0, 200);
    if (Draw(0, 2) == 0) {
      problem.query_starts = DrawStarts(problem.batch, problem.queries);
      problem.key_starts = DrawStarts(problem.batch, problem.keys);
    }
    return problem;
  }

  std::mt19937 random_{static_cast<uint32_t>(GetParam())};
  std::deque<std::vector<int64_t>> starts_;
  std::vector<AttentionProblem> problems_;
  std::vector<Item> items_;
};

TEST_P(HopperPlanTest, EveryRowBelongsToOneItem) {
  std::set<std::tuple<int32_t, int32_t, int32_t, int32_t>> rows;
  for (const auto& [segment, work] : items_) {
    const AttentionProblem& problem = problems_[segment.request];
    ASSERT_LT(work.batch, problem.packed() ? 1 : problem.batch);
    ASSERT_LE(work.first_query + work.queries, problem.queries);
    // A warp stores all its rows, unless the sequence ends before them.
    ASSERT_TRUE(work.queries % kWarpQueries == 0 ||
                work.first_query + work.queries == segment.first_query + segment.queries);
    for (int32_t row = 0; row < work.queries; ++row) {
      ASSERT_TRUE(
          rows.emplace(segment.request, work.batch, work.head, work.first_query + row).second);
    }
  }
  int64_t expected = 0;
  for (const AttentionProblem& problem : problems_) {
    expected += (problem.packed() ? 1 : problem.batch) * problem.heads * problem.queries;
  }
  EXPECT_EQ(std::ssize(rows), expected);
}

TEST_P(HopperPlanTest, AnItemLoadsTheKeysThatItsRowsSeeAndNoSpareTile) {
  for (const auto& [segment, work] : items_) {
    const AttentionProblem& problem = problems_[segment.request];
    const int64_t first_position = problem.q_offset.value_or(segment.keys - segment.queries) +
                                   work.first_query - segment.first_query;
    int32_t lowest = segment.keys;
    int32_t highest = -1;
    for (int32_t row = 0; row < work.queries; ++row) {
      for (int32_t key = 0; key < segment.keys; ++key) {
        const int64_t behind = first_position + row - key;
        const bool seen = behind <= problem.window_left.value_or(behind) &&
                          -behind <= problem.window_right.value_or(-behind);
        if (seen != (key >= work.visible.Begin(row) && key < work.visible.End(row + 1))) {
          FAIL() << "row " << row << ", key " << key;
        }
        if (!seen) continue;
        lowest = std::min(lowest, key);
        highest = std::max(highest, key);
        const int32_t tiles = GroupTiles(work, row / kGroupQueries, kTiling.tile_keys);
        if (key >= work.first_key + tiles * kTiling.tile_keys || tiles > work.key_tiles) {
          FAIL() << "row " << row << " sees key " << key << " but takes " << tiles << " tiles";
        }
      }
    }
    if (highest < 0) {
      EXPECT_EQ(work.key_tiles, 1);
      EXPECT_EQ(work.key_origin.token, -kTiling.tile_keys);
    } else {
      EXPECT_EQ(work.first_key, lowest);
      EXPECT_EQ(work.key_tiles, (highest - lowest) / kTiling.tile_keys + 1);
    }
  }
}

// For each warpgroup that has rows, in order: all that its results could depend on.
auto WarpgroupsOf(const std::vector<Item>& items) {
  std::vector<std::array<int64_t, 14>> groups;
  for (const auto& [segment, work] : items) {
    for (int32_t row = 0; row < work.queries; row += kGroupQueries) {
      const int32_t tiles = GroupTiles(work, row / kGroupQueries, kTiling.tile_keys);
      EXPECT_LE(tiles, work.key_tiles);
      groups.push_back({segment.request, work.batch, work.head, work.first_query + row,
                        work.query_origin.token + row, work.position + row,
                        std::min(work.queries - row, kGroupQueries), work.visible.first + row,
                        work.visible.last + row, work.visible.count, work.first_key, work.end_key,
                        work.key_origin.token, tiles});
    }
  }
  return groups;
}

TEST_P(HopperPlanTest, PartsGiveEachWarpgroupWhatItHasInAWholeItem) {
  const std::vector<Item> whole = ItemsOf(problems_, 0);
  const auto count = static_cast<int>(whole.size());
  EXPECT_GT(ItemsOf(problems_, 0, 3 * count).size(), whole.size());
  for (int blocks = 2; blocks <= 3 * count; ++blocks) {
    ASSERT_EQ(WarpgroupsOf(ItemsOf(problems_, 0, blocks)), WarpgroupsOf(whole)) << blocks;
  }
}

INSTANTIATE_TEST_SUITE_P(Seeds, HopperPlanTest, ::testing::Range(0, 12));

TEST(HopperDealTest, TheLastWaveIsCutOnlyWhereThatEndsItSooner) {
  // How many warpgroups have rows in each draw. A head has those of four tiles, unless it lacks
  // some.
  const auto groups_of = [](int32_t heads, bool causal, int blocks, int64_t head_groups = 12) {
    AttentionProblem problem = Plain(1, heads, head_groups * kGroupQueries);
    if (causal) problem.window_right = 0;
    std::string groups;
    for (const Item& item : ItemsOf({problem}, 1 << 30, blocks)) {
      groups += std::to_string(item.work.queries / kGroupQueries);
    }
    return groups;
  };
  EXPECT_EQ(groups_of(1, false, 12), "111111111111");
  EXPECT_EQ(groups_of(1, false, 11), "21212121");
  EXPECT_EQ(groups_of(1, false, 7), "3333") << "the uncut ones would take as long as before";
  EXPECT_EQ(groups_of(1, false, 7, 10), "2121211") << "the last is as small as a part already";
  EXPECT_EQ(groups_of(1, true, 7), "111333");
  EXPECT_EQ(groups_of(1, true, 8), "11111133");
  EXPECT_EQ(groups_of(2, false, 7), "3333333111");
  EXPECT_EQ(groups_of(2, false, 4), "33333333");
  EXPECT_EQ(groups_of(2, true, 7), "33333333") << "its short items fill the gaps";
}

TEST(HopperOrderTest, LongerItemsComeFirstWhenAllHeadsFitTheCache) {
  AttentionProblem causal = Plain(2, 3, 1000);
  causal.window_right = 0;
  std::vector<int32_t> lengths;
  for (const Item& item : ItemsOf({Plain(1, 2, 50), causal, Plain(1, 1, 3000)}, 1 << 30)) {
    lengths.push_back(item.work.key_tiles);
  }
  EXPECT_TRUE(std::ranges::is_sorted(lengths, std::greater()));
}

// A causal step of caches with 32 query heads on 16 KV heads, so with two pages to a block.
class PagedStep {
 public:
  struct Lengths {
    int64_t cached;
    int64_t fresh;
  };

  explicit PagedStep(const std::vector<Lengths>& caches) {
    problem = {
        .step = Plain(std::ssize(caches), 32, 0),
        .layout = PageLayout::For(DType::kBFloat16, 16, kTiling.head_dim, kTiling.value_dim)};
    for (const auto& [cached, fresh] : caches) {
      starts_.push_back(starts_.back() + fresh);
      std::vector<uint32_t>& pages =
          pages_.emplace_back(problem.layout.PageIndex(cached + fresh - 1, 15) + 1);
      std::iota(pages.rbegin(), pages.rend(), 1000 * pages_.size());
      sequences.push_back({.length = cached, .pages = pages});
    }
    problem.step.queries = problem.step.keys = starts_.back();
    problem.step.query_starts = problem.step.key_starts = starts_;
    problem.step.kv_heads = 16;
    problem.step.window_right = 0;
    problem.sequences = sequences;
  }

  PagedAttentionProblem problem;
  std::vector<CachedSequence> sequences;

 private:
  std::vector<int64_t> starts_ = {0};
  std::deque<std::vector<uint32_t>> pages_;
};

TEST(HopperPagesTest, BoxesFindTheRowsThatAnItemSeesAndNoStaleValue) {
  PagedStep step({{701, 300}});
  const PageLayout& layout = step.problem.layout;
  CachedSequence& sequence = step.sequences[0];
  step.problem.step.window_left = 500;
  sequence.first_token = 192;
  sequence.pages = sequence.pages.subspan(layout.PageIndex(sequence.first_token, 0));
  step.problem.first_kv_head = 7;
  step.problem.end_kv_head = 9;
  const WrittenPlan plan({{{step.problem.step, &step.problem}}}, PlanBytesOf(step.problem),
                         1 << 20);
  const Paging& paging = plan.request(0).paging;
  EXPECT_EQ(paging.first_page, std::ranges::min(sequence.pages));

  std::set<int32_t> heads;
  for (const auto& [segment, work] : plan.Items()) {
    heads.insert(work.head);
    ASSERT_LE(work.first_key, work.visible.Begin(0));
    const int32_t kv_head = work.head / 2;
    const int32_t end = work.visible.End(work.queries);
    for (int32_t key = 0; key < work.key_tiles * kTiling.tile_keys; ++key) {
      const int32_t token = work.first_key + key, in_box = key % kPagedBoxKeys;
      const TensorOrigin k = PagedBoxes<false>(work, paging, plan.words()).At(key - in_box);
      const TensorOrigin v = PagedBoxes<true>(work, paging, plan.words()).At(key - in_box);
      ASSERT_EQ(v.token + in_box < kPagedBoxKeys, token < end) << token;
      if (token >= end) continue;
      const auto place = [&](const TensorOrigin& at, int32_t early_rows) {
        return std::tuple(paging.first_page + at.rewind, at.head,
                          at.batch + at.token + in_box - early_rows);
      };
      const std::tuple expected(
          sequence.pages[layout.PageIndex(token - sequence.first_token, kv_head)],
          kv_head % layout.page_heads, token % layout.page_tokens);
      ASSERT_EQ(place(k, 0), expected) << token;
      ASSERT_EQ(place(v, kPagedBoxKeys), expected) << token;
    }
  }
  EXPECT_THAT(heads, ::testing::ElementsAre(14, 15, 16, 17));
}

TEST(HopperPagesTest, OnlyLongStepsAreTakenWhateverTheirRangeOfHeads) {
  const auto takes = [](const std::vector<PagedStep::Lengths>& caches) {
    PagedStep step(caches);
    const bool whole = CheckLimits(step.problem).ok();
    step.problem.end_kv_head = 1;
    EXPECT_EQ(CheckLimits(step.problem).ok(), whole);
    return whole;
  };
  EXPECT_TRUE(takes({{0, 32768}}));
  EXPECT_TRUE(takes({{0, 100}}));
  EXPECT_TRUE(takes({{100000, 512}}));
  EXPECT_TRUE(takes({{0, 2000}, {900, 1}, {40, 1}}));
  EXPECT_FALSE(takes({{1024, 1}}));
  EXPECT_FALSE(takes({{1024, 16}}));
  EXPECT_FALSE(takes({{100000, 128}})) << "it would leave most of the GPU idle";
  EXPECT_FALSE(takes({{0, 200}, {2000, 1}})) << "the decode is most of the tiles";

  PagedStep float8({{0, 1000}});
  float8.problem.layout.dtype = DType::kFloat8E4M3;
  EXPECT_FALSE(CheckLimits(float8.problem).ok());
}

TEST(HopperLimitsTest, Float8NeedsOneLongSequence) {
  AttentionProblem problem = Plain(2, 1, kMinFloat8Queries + 1);
  problem.dtype = DType::kFloat8E4M3;
  const int64_t one_long[] = {0, 1, problem.queries}, both_short[] = {0, 2, problem.queries};
  problem.query_starts = problem.key_starts = one_long;
  EXPECT_EQ(CheckLimits(problem), absl::OkStatus());
  problem.query_starts = both_short;
  EXPECT_THAT(CheckLimits(problem).message(),
              HasSubstr("queries is 255; the hopper backend takes float8 from 256 on"));
}

TEST(HopperLimitsTest, APlanDoesNotGrowWithBatchOrHeads) {
  const AttentionProblem huge = Plain(65536, 128, 1);
  EXPECT_EQ(CheckLimits(huge), absl::OkStatus());
  EXPECT_EQ(PlanBytesOf(huge), PlanBytesOf(Plain(1, 1, 1)));
}

TEST(HopperLimitsTest, ARefusalNamesTheFieldItsValueAndTheRule) {
  const auto expect_refusal = [](const std::string& message, auto change) {
    AttentionProblem problem = Plain(1, 1, 1);
    change(problem);
    const absl::Status status = CheckLimits(problem);
    EXPECT_EQ(status.code(), absl::StatusCode::kInvalidArgument);
    EXPECT_THAT(status.message(), HasSubstr(message));
  };
  expect_refusal("dtype is float32; the hopper backend takes float16, bfloat16 and float8",
                 [](auto& p) { p.dtype = DType::kFloat32; });
  expect_refusal("head_dim is 20; the hopper backend takes multiples of 8",
                 [](auto& p) { p.head_dim = 20; });
  expect_refusal("value_dim is 1;", [](auto& p) { p.value_dim = 1; });
  expect_refusal("a stride of k is 132;", [](auto& p) { p.k.token_stride = 132; });
  expect_refusal("keys is 2147483648; the hopper backend takes at most",
                 [](auto& p) { p.keys = int64_t{1} << 31; });
  expect_refusal("batch x heads is 4294967296;", [](auto& p) { p.batch = p.heads = 65536; });
}

}  // namespace
}  // namespace sidewarp::kernels::cuda::hopper
