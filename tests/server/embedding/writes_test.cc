// Upserts and updates among lookups, exports and a disk that stalls or fills.
#include <deque>
#include <numeric>
#include <optional>
#include <thread>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/server/embedding/fake_folder.h"
#include "tests/server/embedding/model_requests.h"
#include "tests/support/status_matchers.h"
#include "tests/support/test_call.h"

namespace sidewarp::testing {
namespace {

using ::absl::StatusCode;
using ::testing::Each;
using ::testing::HasSubstr;
using ::testing::StartsWith;

const char* const kToken = "0123456789abcdef";

class DurableWritesTest : public ::testing::Test {
 protected:
  ~DurableWritesTest() override { disk_.Release(); }

  // Returns once `request` waits for the disk.
  void StallOn(const v1::CallRequest& request) {
    disk_.stalled = true;
    const int uses = disk_.uses;
    stalled_.emplace(services_, request);
    ASSERT_TRUE(Eventually([&] { return disk_.uses > uses; }));
  }

  server::storage::FakeDisk disk_;
  TestServices services_{1, {}, {}, std::make_unique<server::storage::FakeFolder>(disk_)};
  std::optional<TestCall> stalled_;
};

TEST(WritesTest, TakeEffectInTheOrderOfTheirArrival) {
  const TestServices services;
  std::deque<TestCall> calls;
  for (int i = 1; i <= 50; ++i) {
    calls.emplace_back(services, UpsertOf({3}, static_cast<float>(10 * i)));
    calls.emplace_back(services, DecrementOf(3));
  }
  for (TestCall& call : calls) EXPECT_EQ(call.code(), StatusCode::kOk);
  EXPECT_EQ(SumOfRows(services, {3}), 499);
  EXPECT_EQ(services.call_bytes_in_use(), 0);
}

TEST(WritesTest, LookupsAndExportsSeeAllOfAWriteOrNone) {
  const TestServices services;
  SW_ASSERT_OK(LoadConstant(services, "m", 0));
  std::vector<int64_t> all(TestServices::kRows);
  std::iota(all.begin(), all.end(), 0);
  const std::jthread reader([&](const std::stop_token& stop) {
    v1::CallRequest request = OneBagLookup({all.begin(), all.end()});
    request.mutable_lookup()->add_pooling(v1::POOLING_NONE);
    while (!stop.stop_requested()) {
      const std::vector<float> rows = FloatsOf(TestCall(services, request).Await().lookup());
      ASSERT_THAT(rows, Each(rows.at(0)));
      ExportedData exported;
      SW_ASSERT_OK(
          ExportTables(**services.get().models.Find("m"), {}, services.get().writes, exported));
      ASSERT_EQ(exported.data.substr(sizeof(float)),
                exported.data.substr(0, exported.data.size() - sizeof(float)));
    }
  });
  for (int step = 1; step <= 200; ++step) {
    ASSERT_EQ(TestCall(services, UpsertOf(all, static_cast<float>(step))).code(), StatusCode::kOk);
    ASSERT_EQ(SumOfRows(services, {99}), step);
  }
}

TEST(WritesTest, AnExportThatNobodyReadsLosesItsTurn) {
  const TestServices services;
  const auto model = *services.get().models.Find("m");
  server::embedding::WriteQueue queue(std::chrono::milliseconds(20));
  ExportedData unread, next;
  unread.on_describe = [&] { SW_EXPECT_OK(ExportTables(*model, {}, queue, next)); };
  EXPECT_THAT(ExportTables(*model, {}, queue, unread), StatusIs(StatusCode::kAborted));
  EXPECT_EQ(next.data.size(), sizeof(float) * TestServices::kRows * TestServices::kDim);
}

TEST(WritesTest, WaitForAnExportUntilTheirDeadline) {
  const TestServices services;
  v1::CallRequest hurried = DecrementOf(5);
  hurried.set_timeout_nanos(1'000'000);
  std::optional<TestCall> patient;
  ExportedData exported;
  exported.on_describe = [&] {
    patient.emplace(services, DecrementOf(5));
    EXPECT_EQ(TestCall(services, hurried).code(), StatusCode::kDeadlineExceeded);
    EXPECT_EQ(SumOfRows(services, {5}), 5);
  };
  SW_ASSERT_OK(
      ExportTables(**services.get().models.Find("m"), {}, services.get().writes, exported));
  EXPECT_EQ(patient->code(), StatusCode::kOk);
  EXPECT_EQ(SumOfRows(services, {5}), 4);
}

class KeptIdsTest : public ::testing::Test {
 protected:
  v1::CallRequest KeepAndPlanUpdate(const std::vector<int32_t>& ids) {
    v1::CallRequest lookup = OneBagLookup(ids);
    lookup.mutable_lookup()->set_keep_ids(true);
    v1::CallRequest request = DecrementOf(0);
    v1::UpdateRequest& update = *request.mutable_update();
    update.clear_features();
    update.clear_ids();
    update.clear_lengths();
    update.set_kept_ids(TestCall(services_, lookup).Await().lookup().kept_ids());
    return request;
  }
  std::string ErrorOf(const v1::CallRequest& request) {
    return std::string(TestCall(services_, request).Await().error().message());
  }

  TestServices services_;
};

TEST_F(KeptIdsTest, ServeOneUpdateAndItsRetries) {
  v1::CallRequest update = KeepAndPlanUpdate({7, 7});
  update.mutable_update()->set_token(kToken);
  EXPECT_EQ(ErrorOf(update), "");
  EXPECT_TRUE(TestCall(services_, update).Await().update().repeated());
  update.mutable_update()->clear_token();
  EXPECT_THAT(ErrorOf(update), StartsWith("kept ids lost"));
  EXPECT_EQ(SumOfRows(services_, {7}), 5);
  EXPECT_EQ(services_.call_bytes_in_use(), 0);
}

TEST_F(KeptIdsTest, ExpireAndDoNotOutliveTheirVersion) {
  const v1::CallRequest late = KeepAndPlanUpdate({7});
  services_.AdvanceLeases(server::embedding::KeptIdsLimits().lifetime);
  EXPECT_THAT(ErrorOf(late), StartsWith("kept ids lost"));
  EXPECT_EQ(services_.call_bytes_in_use(), 0);

  const v1::CallRequest stale = KeepAndPlanUpdate({7});
  SW_ASSERT_OK(LoadConstant(services_, "m", 0, /*rows=*/1));
  EXPECT_THAT(ErrorOf(stale), HasSubstr("another model or version"));
}

TEST_F(KeptIdsTest, TheOldestMakeRoom) {
  const std::vector<int32_t> ids(20'000, 1);
  const v1::CallRequest oldest = KeepAndPlanUpdate(ids);
  for (int i = 0; i < 30; ++i) KeepAndPlanUpdate(ids);
  const v1::CallRequest newest = KeepAndPlanUpdate(ids);
  EXPECT_LE(services_.call_bytes_in_use(), TestServices::kCallBytes / 4);
  EXPECT_THAT(ErrorOf(oldest), StartsWith("kept ids lost"));
  EXPECT_EQ(ErrorOf(newest), "");
}

TEST_F(DurableWritesTest, LookupsNeitherWaitForTheDiskNorSeeWhatItLacks) {
  for (const v1::CallRequest& write : {UpsertOf({9}, 20), DecrementOf(9)}) {
    const float before = SumOfRows(services_, {9});
    StallOn(write);
    EXPECT_EQ(SumOfRows(services_, {9}), before);
    disk_.Release();
    EXPECT_EQ(stalled_->code(), StatusCode::kOk);
  }
  EXPECT_EQ(SumOfRows(services_, {9}), 19);
}

TEST_F(DurableWritesTest, OnlyAWriteThatHasNotBegunIsCancelled) {
  StallOn(DecrementOf(9, kToken));
  TestCall retry(services_, DecrementOf(9, kToken));
  TestCall waiting(services_, DecrementOf(9));
  stalled_->Cancel();
  waiting.Cancel();
  EXPECT_EQ(waiting.code(), StatusCode::kCancelled);
  EXPECT_EQ(services_.get().writes.QueueDepth(services_.executor()), 1);
  disk_.Release();
  EXPECT_EQ(stalled_->code(), StatusCode::kOk);
  EXPECT_TRUE(retry.Await().update().repeated());
  EXPECT_EQ(services_.get().writes.QueueDepth(services_.executor()), 0);
  EXPECT_EQ(SumOfRows(services_, {9}), 8);
}

TEST_F(DurableWritesTest, AFullDiskChangesNothing) {
  server::embedding::ModelStore& models = services_.get().models;
  const TableSpec keyed = {.name = "t", .dim = TestServices::kDim, .keyed = true, .capacity = 2};
  const int64_t version = *LoadModel(services_, {"m", {keyed}}, "");
  ASSERT_EQ(TestCall(services_, UpsertOf({9}, 5)).code(), StatusCode::kOk);

  disk_.full = true;
  EXPECT_EQ(TestCall(services_, UpsertOf({9, 10}, 1, kToken)).code(),
            StatusCode::kResourceExhausted);
  EXPECT_EQ(TestCall(services_, DecrementOf(9, kToken)).code(), StatusCode::kResourceExhausted);
  EXPECT_FALSE(LoadConstant(services_, "m", 1).ok());
  EXPECT_FALSE(models.RollBack("m", 0).ok());
  EXPECT_FALSE(models.Remove("m").ok());
  EXPECT_EQ((*models.Find("m"))->version, version);
  EXPECT_EQ(SumOfRows(services_, {9, 10}), 5);

  disk_.full = false;
  EXPECT_EQ(TestCall(services_, UpsertOf({11}, 1, kToken)).Await().upsert().new_keys(), 1);
  EXPECT_EQ(SumOfRows(services_, {9, 10, 11}), 6);
}

}  // namespace
}  // namespace sidewarp::testing
