#include "server/transport/held_buffers.h"

#include <algorithm>
#include <random>
#include <vector>

#include "gtest/gtest.h"

namespace sidewarp::server {
namespace {

TEST(HostBufferTest, ShowsWhatWasWrittenAndNeverAnEarlierOwnersBytes) {
  constexpr size_t kSize = 32768;
  alignas(Arena::kAlignment) static std::byte memory[kSize];
  Arena arena("test memory", memory);
  std::mt19937 random(3);
  // Single bytes make more ranges than the buffer keeps track of.
  for (const size_t longest : {1, 40, 3000}) {
    std::ranges::fill(memory, std::byte{0xEE});
    const std::shared_ptr<Buffer> buffer = MakeHostBuffer(arena, kSize).value();
    std::vector<std::byte> expected(kSize);
    for (size_t step = 0; step < kSize / longest; ++step) {
      const size_t offset = random() % kSize;
      const size_t size = std::min(random() % (longest + 1), kSize - offset);
      const std::span<std::byte> range = buffer->bytes().subspan(offset, size);
      if (random() % 2 == 0) {
        std::ranges::fill(range, std::byte{1});
        std::fill_n(&expected[offset], size, std::byte{1});
        buffer->Wrote(offset, size);
      } else {
        buffer->WillRead(offset, size);
        ASSERT_TRUE(std::ranges::equal(range, std::span(expected).subspan(offset, size)));
      }
    }
    buffer->WillRead(0, kSize);
    EXPECT_TRUE(std::ranges::equal(buffer->bytes(), expected));
  }
}

}  // namespace
}  // namespace sidewarp::server
