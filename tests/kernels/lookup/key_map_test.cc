#include "kernels/key_map.h"

#include "gtest/gtest.h"

namespace sidewarp::kernels {
namespace {

TEST(KeyMapTest, AFullMapFindsExactlyItsKeys) {
  for (const int64_t capacity : {0, 1, 2, 1000}) {
    KeyMap map(capacity);
    EXPECT_EQ(map.slots().size_bytes(), KeyMap::BytesFor(capacity));
    // They differ in their high bits alone.
    const auto key_of = [](int64_t row) { return (row - 500) << 40; };
    for (int64_t row = 0; row < capacity; ++row) map.Insert(key_of(row), row);
    EXPECT_EQ(map.size(), map.capacity());
    for (int64_t row = 0; row < capacity + 100; ++row) {
      EXPECT_EQ(map.Find(key_of(row)), row < capacity ? row : kNoRow);
    }
  }
}

TEST(KeyMapTest, AKnownKeyKeepsItsRowAndSlot) {
  KeyMap map(1);
  const KeyPlace first = map.Insert(-1, 7);
  const KeyPlace again = map.Insert(-1, 8);
  EXPECT_EQ(again.row, 7);
  EXPECT_EQ(again.slot, first.slot);
  EXPECT_EQ(map.slots()[first.slot].key, -1);
  EXPECT_EQ(map.size(), 1);
}

}  // namespace
}  // namespace sidewarp::kernels
