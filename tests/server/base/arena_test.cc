#include "server/base/arena.h"

#include <algorithm>
#include <array>
#include <random>
#include <thread>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "server/base/budget.h"

namespace sidewarp::server {
namespace {

using ::testing::HasSubstr;

constexpr size_t kSize = 256 * Arena::kAlignment;

class ArenaTest : public ::testing::Test {
 protected:
  alignas(Arena::kAlignment) std::byte memory_[kSize];
  Arena arena_{"test memory", memory_};
};

TEST_F(ArenaTest, BlocksNeverOverlapAndAllComeBackInOnePiece) {
  std::mt19937 random(1);
  std::vector<std::pair<Arena::Block, std::byte>> blocks;
  for (int step = 0; step < 5000; ++step) {
    if (auto block = arena_.Take(1 + random() % 4000); block.ok()) {
      ASSERT_EQ((block->data() - memory_) % Arena::kAlignment, 0);
      const auto mark = static_cast<std::byte>(step);
      std::fill_n(block->data(), block->size(), mark);
      blocks.emplace_back(*std::move(block), mark);
    }
    while (!blocks.empty() && random() % 9 < 4) {
      std::swap(blocks[random() % blocks.size()], blocks.back());
      const auto& [block, mark] = blocks.back();
      ASSERT_EQ(std::count(block.data(), block.data() + block.size(), mark), block.size());
      blocks.pop_back();
    }
  }
  blocks.clear();
  EXPECT_EQ(arena_.used(), 0);
  EXPECT_TRUE(arena_.Take(kSize).ok());
}

TEST_F(ArenaTest, SmallBlocksThatAnotherThreadFreedAreNotLost) {
  std::thread([this] {
    std::vector<Arena::Block> blocks;
    while (arena_.used() < kSize) blocks.push_back(arena_.Take(1).value());
  }).join();
  EXPECT_EQ(arena_.used(), 0);
  EXPECT_TRUE(arena_.Take(kSize).ok());
}

TEST(LargeArenaTest, MoreSmallBlocksThanAThreadKeepsAllComeBack) {
  alignas(Arena::kAlignment) static std::array<std::byte, size_t{1} << 20> memory;
  Arena arena("test memory", memory);
  for (const size_t size : {256, 9000, 32768}) {
    std::vector<Arena::Block> blocks;
    while (arena.limit() - arena.used() >= Arena::RoundUp(size)) {
      blocks.push_back(arena.Take(size).value());
    }
    blocks.clear();
    EXPECT_EQ(arena.used(), 0);
    EXPECT_TRUE(arena.Take(memory.size()).ok());
  }
}

TEST_F(ArenaTest, ARefusalSaysWhetherWaitingHelps) {
  const auto most = arena_.Take(kSize - 256);
  EXPECT_THAT(arena_.Take(257).status().message(), HasSubstr("try again"));
  EXPECT_THAT(arena_.Take(SIZE_MAX).status().message(), HasSubstr("waiting will not help"));
  EXPECT_TRUE(arena_.Take(256).ok());
}

TEST(BudgetTest, SharesCountUntilTheyAreDropped) {
  Budget budget("test memory", 100);
  {
    const auto share = budget.Take(60);
    EXPECT_EQ(budget.Take(41).status().code(), absl::StatusCode::kResourceExhausted);
    EXPECT_FALSE(budget.Take(SIZE_MAX).ok());
    EXPECT_EQ(budget.used(), 60);
  }
  EXPECT_TRUE(budget.Take(100).ok());
}

}  // namespace
}  // namespace sidewarp::server
