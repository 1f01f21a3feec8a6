// Loads, and the versions that they make.
#include <atomic>
#include <numeric>
#include <thread>

#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "kernels/row_codec.h"
#include "tests/server/embedding/model_requests.h"
#include "tests/support/scratch_folder.h"
#include "tests/support/status_matchers.h"
#include "tests/support/test_call.h"

namespace sidewarp::testing {
namespace {

using ::absl::StatusCode;
using ::testing::HasSubstr;

// So many rows take `share` of a device's table memory.
int64_t RowsFor(double share) {
  return static_cast<int64_t>(share * TestServices::kTableBytes /
                              (TestServices::kDim * sizeof(float)));
}

TEST(VersionsTest, DataMayBeCutAnywhere) {
  const std::vector<float> values = {0, 1, 2, 3, -4, 5, 6, 7};
  const std::string keys = BytesOf<int64_t>({INT64_MIN, -1});
  const std::string moments = BytesOf<float>({0.5, 2});
  std::string int4(2 * RowBytes(RowFormat::kInt4, 4), '\0');
  SW_ASSERT_OK(
      kernels::EncodeRows(values, RowFormat::kInt4, 4, reinterpret_cast<std::byte*>(int4.data())));
  const std::vector<TableSpec> tables = {
      {.name = "converted", .rows = 2, .dim = 4, .store_as = RowFormat::kInt4, .keyed = true},
      {.name = "empty", .rows = 0, .dim = 4, .keyed = true, .capacity = 3},
      {.name = "zeros", .rows = 2, .dim = 1, .has_moments = true, .zeros = true},
      {.name = "padded",
       .rows = 2,
       .dim = 1,
       .format = RowFormat::kFbgemmInt8,
       .row_bytes = 7,
       .in_host_memory = true}};

  const TestServices services;
  for (const size_t piece_bytes : {1, 3, 7, 9, 17, 1000}) {
    SW_ASSERT_OK(LoadModel(services, {"cut", tables},
                           absl::StrCat(keys, BytesOf(values), moments, "abcde..fghij.."),
                           piece_bytes));
    ExportedData exported;
    SW_ASSERT_OK(
        ExportTables(**services.get().models.Find("cut"), {}, services.get().writes, exported));
    EXPECT_EQ(exported.data, absl::StrCat(keys, int4, std::string(8, '\0'), moments, "abcdefghij"));
  }
}

TEST(VersionsTest, AKeyThatComesTwiceIsNamedWhereverItIs) {
  const TestServices services;
  std::vector<int64_t> keys(10'000);
  for (const size_t again : {6, 9'999}) {
    std::iota(keys.begin(), keys.end(), 100);
    keys[again] = 105;
    const TableSpec table = {.name = "t", .rows = 10'000, .dim = 1, .keyed = true, .zeros = true};
    EXPECT_THAT(LoadModel(services, {"m", {table}}, BytesOf(keys)).status(),
                StatusIs(StatusCode::kInvalidArgument, HasSubstr("is 105, which is listed twice")));
  }
  EXPECT_EQ(SumOfRows(services, {7}), 7);
}

TEST(VersionsTest, APreviousVersionYieldsOnlyIfThatMakesTheRoom) {
  const TestServices services;
  server::embedding::ModelStore& models = services.get().models;
  const auto has_previous = [&](const char* name) {
    return models.FindVersions(name)->previous != nullptr;
  };
  for (const char* name : {"a", "a", "b", "b"})
    SW_ASSERT_OK(LoadConstant(services, name, 1, RowsFor(0.2)));

  EXPECT_THAT(LoadConstant(services, "c", 1, RowsFor(0.7)).status(),
              StatusIs(StatusCode::kResourceExhausted));
  EXPECT_TRUE(has_previous("a") && has_previous("b"));
  SW_ASSERT_OK(LoadConstant(services, "c", 1, RowsFor(0.3)));
  EXPECT_TRUE(!has_previous("a") && has_previous("b"));
  EXPECT_THAT(models.RollBack("a", 0).status(), StatusIs(StatusCode::kFailedPrecondition));

  for (const char* name : {"a", "b", "c", "m"}) SW_ASSERT_OK(models.Remove(name));
  EXPECT_EQ(services.get().pool.members()[0].table_budget->used(), 0);
}

TEST(VersionsTest, EveryReplyHasTheRowsOfTheVersionThatItNames) {
  const TestServices services;
  int64_t version = *LoadConstant(services, "m", 2);
  ASSERT_EQ(version, 2);
  std::atomic<int> lookups = 0;
  const auto look = [&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      TestCall call(services, OneBagLookup({0, 50, 99}));
      const v1::LookupResponse& reply = call.Await().lookup();
      ASSERT_EQ(
          FloatsOf(reply),
          std::vector<float>(TestServices::kDim, 3.0F * static_cast<float>(reply.model_version())));
      ++lookups;
    }
  };
  const std::jthread first(look), second(look);
  for (int round = 0; round < 40; ++round) {
    // Only two fit, so each load makes the version before the last yield.
    ++version;
    ASSERT_EQ(LoadConstant(services, "m", static_cast<float>(version), RowsFor(0.45)).value_or(0),
              version);
    if (round % 3 == 1) {
      SW_ASSERT_OK(services.get().models.RollBack("m", 0));
    }
    ASSERT_TRUE(Eventually([&, before = lookups.load()] { return lookups > before; }));
  }
}

}  // namespace
}  // namespace sidewarp::testing
