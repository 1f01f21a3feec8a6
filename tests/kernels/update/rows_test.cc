#include <algorithm>
#include <limits>
#include <numeric>

#include "gmock/gmock.h"
#include "kernels/key_map.h"
#include "tests/kernels/update/update_fixture.h"

namespace sidewarp::kernels::update_test {
namespace {

using RowsTest = WritesTest;

std::vector<std::byte> RandomBytes(size_t count, std::mt19937& random) {
  std::vector<std::byte> bytes(count);
  for (std::byte& byte : bytes) byte = static_cast<std::byte>(random());
  return bytes;
}

TEST_P(RowsTest, TheLastOfRepeatedIdsWinsInEveryFormat) {
  constexpr int64_t kRows = 90;
  constexpr int64_t kIds = 70;
  std::mt19937 random(1);
  for (const RowFormat format : kRowFormats) {
    for (const int dim : {3, 200}) {
      const int64_t size = RowBytes(format, dim);
      TableState expected = {format, dim, RandomBytes(kRows * size, random),
                             std::vector<float>(kRows, 1)};
      expected.in_host_memory = random() % 2 == 0;
      const PlacedTables placed = Place({expected});

      std::vector<RowsProblem> writes;
      for (const bool with_moments : {true, false}) {
        const std::vector<std::byte> data = RandomBytes(kIds * size, random);
        std::vector<int64_t> rows(kIds);
        std::vector<float> moments(kIds);
        for (int64_t i = 0; i < kIds; ++i) {
          rows[i] = static_cast<int64_t>(random() % kRows);
          std::copy_n(&data[i * size], size, &expected.bytes[rows[i] * size]);
          if (with_moments) expected.moments[rows[i]] = moments[i] = static_cast<float>(i);
        }
        DropRepeatedIds(rows, rows);
        writes.push_back({.table = placed.tables[0].view,
                          .table_moments = placed.tables[0].moments,
                          .count = kIds,
                          .rows = Upload(rows),
                          .data = Share(data),
                          .moments = with_moments ? Upload(moments) : nullptr});
      }
      RunRows(writes);
      EXPECT_TRUE(ReadBack(placed)[0] == expected) << NameOf(format) << ", dim " << dim;
    }
  }
}

TEST_P(RowsTest, AddsFindsAndListsKeys) {
  constexpr int64_t kCapacity = 3000;
  std::mt19937_64 random(2);
  std::vector<int64_t> keys = {0, -1, std::numeric_limits<int64_t>::min()};
  while (std::ssize(keys) < kCapacity) keys.push_back(static_cast<int64_t>(random()));
  std::vector<int64_t> rows(kCapacity);
  std::iota(rows.begin(), rows.end(), 0);
  const KeyMap empty(kCapacity);
  const TableView table = {
      .row_count = kCapacity,
      .dim = 1,
      .keys = empty.ViewAt(Upload(std::vector(empty.slots().begin(), empty.slots().end())))};

  for (const int64_t count : {kCapacity / 2, kCapacity}) {  // The second brings the first again.
    int64_t* const found = Share(std::vector<int64_t>(kCapacity, -5));
    int64_t* const listed = Share(std::vector<int64_t>(count, -5));
    RunRows({{.table = table, .count = count, .rows = Upload(rows), .keys = Upload(keys)},
             {RowsAction::kFindKeys, table, nullptr, kCapacity, found, Upload(keys)},
             {RowsAction::kListKeys, table, nullptr, count, nullptr, listed}});
    for (int64_t i = 0; i < kCapacity; ++i) ASSERT_EQ(found[i], i < count ? i : kNoRow);
    EXPECT_TRUE(std::equal(listed, listed + count, keys.begin()));
    const std::vector<KeySlot> slots = Download(table.keys.slots, table.keys.slot_count);
    EXPECT_EQ(std::ssize(slots) - std::ranges::count(slots, kNoRow, &KeySlot::row), count);
  }
}

SW_INSTANTIATE_ON(RowsTest, "cpu", "cuda", "emulated");

}  // namespace
}  // namespace sidewarp::kernels::update_test
