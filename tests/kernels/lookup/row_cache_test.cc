#include "kernels/row_cache.h"

#include <algorithm>
#include <vector>

#include "tests/kernels/lookup/lookup_fixture.h"
#include "tests/kernels/lookup/random_cases.h"

namespace sidewarp::testing {
namespace {

using kernels::RowCacheView;

class RowCacheTest : public LookupFixture {
 protected:
  static constexpr int64_t kRows = 10'000;
  static constexpr int64_t kHotRows = 400;

  std::shared_ptr<const Table> CachedTable(RowFormat format, int dim) {
    return MakeTable({.format = format, .dim = dim, .in_host_memory = true, .cached_rows = 1000},
                     random_.Floats(kRows * dim));
  }

  // Checks some lookups of which nine ids in ten name a hot row, and returns the last one's hit
  // rate.
  double Serve(const std::shared_ptr<const Table>& table, int64_t first_hot_row, int lookups) {
    LookupCase lookup = {.features = {{table}}, .lengths = std::vector<int64_t>(500, 10)};
    lookup.ids.resize(5000);
    LookupResult result;
    for (int i = 0; i < lookups && !HasFailure(); ++i) {
      for (int64_t& id : lookup.ids) {
        id = random_.Between(0, 9) == 0 ? random_.Between(0, kRows - 1)
                                        : first_hot_row + random_.Between(0, kHotRows - 1);
      }
      result = Launch(lookup);
      ExpectCorrect(lookup, result);
    }
    return static_cast<double>(result.report.cache_hits) / static_cast<double>(lookup.ids.size());
  }

  RandomCases random_{/*seed=*/1};
};

TEST_P(RowCacheTest, SweepsGoRoundTheSetsAsLookupsPayForThem) {
  const kernels::TableView table = {.row_count = 1'000'000, .dim = 4};
  const auto cache = kernels::RowCache::Create(device(), table, 100'000).value();
  EXPECT_NEAR(cache->capacity() + cache->guest_places(), 100'000, RowCacheView::kWays);
  const int64_t sets = cache->view().set_count;
  int64_t swept = 0;
  int sweeps = 0;
  for (int lookup = 0; lookup < 10'000; ++lookup) {
    cache->CountIds(20);
    const kernels::RowCache::Sweep sweep = cache->TakeSweep();
    ASSERT_EQ(sweep.first_set, swept % sets);
    swept += sweep.set_count;
    sweeps += sweep.set_count > 0;
  }
  EXPECT_GT(swept, sets);
  EXPECT_LT(sweeps, 100);
  cache->CountIds(int64_t{1} << 40);
  EXPECT_EQ(cache->TakeSweep().set_count, sets);
}

TEST_P(RowCacheTest, LearnsTheHotRowsAndFollowsThemWhenTheyChange) {
  if (device().info().is_host) GTEST_SKIP() << "skipped: the CPU has no cache of rows";
  for (const auto& table : {CachedTable(RowFormat::kFloat16, 16), CachedTable(RowFormat::kInt4, 5),
                            CachedTable(RowFormat::kFbgemmInt8, 8)}) {
    EXPECT_EQ(Serve(table, /*first_hot_row=*/0, /*lookups=*/1), 0);
    for (const int64_t first_hot_row : {0, 3000, 6000, 9000}) {
      EXPECT_GT(Serve(table, first_hot_row, /*lookups=*/40), 0.87) << first_hot_row;
    }
  }
}

TEST_P(RowCacheTest, AWriteToARowAndItsCopyIsSeenFromThenOn) {
  if (device().info().is_host) GTEST_SKIP() << "skipped: the CPU has no cache of rows";
  const auto table = std::make_shared<Table>(*CachedTable(RowFormat::kFloat32, 4));
  Serve(table, /*first_hot_row=*/0, /*lookups=*/5);

  RowCacheView cache = table->view.cache->view();
  std::vector<kernels::CacheEntry> entries(cache.set_count * cache.set_rows);
  Copy(entries.data(), cache.entries, entries.size() * sizeof entries[0]);
  cache.entries = entries.data();
  table->values = random_.Floats(table->values.size());
  const int64_t row_bytes = table->view.row_bytes();
  Copy(const_cast<void*>(table->view.rows), table->values.data(), kRows * row_bytes);
  for (int64_t row = 0; row < kRows; ++row) {
    std::byte* const copy = CachedCopy(cache, row, row_bytes);
    if (copy != nullptr) Copy(copy, &table->values[row * table->view.dim], row_bytes);
  }

  EXPECT_GT(Serve(table, /*first_hot_row=*/0, /*lookups=*/1), 0.8);
  Serve(table, /*first_hot_row=*/5000, /*lookups=*/10);
}

// Two features name the table. Some ids are bad, and some crowd into a few buckets.
TEST_P(RowCacheTest, GuestsServeOneLookupAndNoLaterOne) {
  if (device().info().is_host) GTEST_SKIP() << "skipped: the CPU has no cache of rows";
  constexpr int64_t kManyRows = 200'000, kIds = 5000;
  const auto table = std::make_shared<Table>(*MakeTable(
      {.dim = 3, .in_host_memory = true, .cached_rows = 100'000}, random_.Floats(kManyRows * 3)));
  const kernels::RowCache& cache = *table->view.cache;
  LookupCase large = {.features = {{table}, {table}},
                      .lengths = std::vector<int64_t>(2 * kIds / 10, 10)};
  for (int i = 0; i < 2 * kIds; ++i) {
    large.ids.push_back(random_.Between(-5, i % 10 == 0 ? 300 : kManyRows + 5));
  }
  RowCacheView view = cache.view();
  ExpectCorrect(large, Launch(large));

  std::vector<uint64_t> tags(cache.guest_places());
  Copy(tags.data(), view.guest_tags, tags.size() * sizeof tags[0]);
  view.guest_tags = tags.data();
  const auto is_guest = [&](int64_t id) {
    return id >= 0 && id < kManyRows && FindGuest(view, id, table->view.row_bytes()) != nullptr;
  };
  EXPECT_GT(std::ranges::count_if(large.ids, is_guest), kIds * 3 / 2);
  EXPECT_LT(std::ranges::count_if(large.ids, is_guest), kIds * 19 / 10);

  // No row has a way yet, so a write has only the table to change.
  table->values = random_.Floats(table->values.size());
  Copy(const_cast<void*>(table->view.rows), table->values.data(),
       kManyRows * table->view.row_bytes());
  LookupCase small = {.features = {{table}}, .lengths = std::vector<int64_t>(50, 10)};
  small.ids.assign(large.ids.begin(), large.ids.begin() + 500);
  ExpectCorrect(small, Launch(small));
  ExpectCorrect(large, Launch(large));
}

TEST_P(RowCacheTest, ManyCachesAndRepeatedOnesShareALaunch) {
  if (device().info().is_host) GTEST_SKIP() << "skipped: the CPU has no cache of rows";
  LookupCase lookup;
  for (int i = 0; i < 40; ++i) {
    const auto table =
        MakeTable({.in_host_memory = true, .cached_rows = 100}, random_.Floats(/*count=*/90));
    lookup.features.insert(lookup.features.end(), 2, {table});
  }
  lookup.lengths.assign(lookup.features.size(), 2500);
  lookup.ids.resize(lookup.features.size() * 2500);
  for (int64_t& id : lookup.ids) id = random_.Between(0, 89);
  const LookupResult cold = Launch(lookup);
  const LookupResult warm = Launch(lookup);
  ExpectCorrect(lookup, warm);
  EXPECT_EQ(cold.report.cache_hits, 0);
  EXPECT_EQ(warm.report.cache_misses, 0);
  EXPECT_TRUE(cold.out == warm.out);
}

SW_INSTANTIATE_ON_DEVICES(RowCacheTest);
SW_INSTANTIATE_ON_AMD_EMULATOR(RowCacheTest);

}  // namespace
}  // namespace sidewarp::testing
