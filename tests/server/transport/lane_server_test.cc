// Clients that misbehave on a lane hurt only themselves.

#include "server/transport/lane/lane_server.h"

#include <unistd.h>

#include <optional>
#include <random>
#include <thread>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/server/kv/kv_requests.h"
#include "tests/support/raw_lane.h"
#include "tests/support/test_services.h"

namespace sidewarp::server {
namespace {

using absl::StatusCode;
using sidewarp::testing::Eventually;
using sidewarp::testing::OneBagLookup;
using sidewarp::testing::RawLane;
using sidewarp::testing::TestServices;
using ::testing::HasSubstr;

constexpr size_t kOut = RawLane::kTensors;
constexpr size_t kIds = RawLane::kTensors + 4096;

StatusCode CodeOf(const v1::Error& error) { return static_cast<StatusCode>(error.code()); }

void Place(v1::Placement& placement, uint64_t offset, uint64_t size) {
  placement.set_offset(offset);
  placement.set_size(size);
}

v1::CallRequest LaneLookup(const std::vector<int32_t>& ids, uint64_t out = kOut) {
  v1::CallRequest request = OneBagLookup(ids);
  Place(*request.mutable_lookup()->mutable_out_placement(), out,
        TestServices::kDim * sizeof(float));
  return request;
}

class LaneServerTest : public ::testing::Test {
 protected:
  // Whatever the test did, its neighbour was served throughout and all memory has come back.
  void TearDown() override {
    services_.gpu().SetStalled(false);
    if (!neighbour_) return;
    ExpectServed(*neighbour_);
    neighbour_.reset();
    EXPECT_TRUE(Eventually([this] { return server_->bytes() == 0 && server_->lanes() == 0; }));
    EXPECT_EQ(services_.call_bytes_in_use(), 0);
  }

  static void ExpectServed(RawLane& lane) {
    *lane.At<float>(kOut) = 0;
    lane.Send(LaneLookup({3, 4}));
    EXPECT_TRUE(lane.Receive().has_lookup());
    EXPECT_EQ(*lane.At<float>(kOut), 7);
  }

  // Returns once the server has taken them all on.
  void SendToStalledGpu(RawLane& lane, int calls) {
    services_.gpu().SetStalled(true);
    for (int id = 1; id <= calls; ++id) {
      v1::CallRequest request = LaneLookup({id}, kOut + size_t{16} * id);
      request.set_id(id);
      lane.Send(request);
      if (id > 2) continue;  // The first two fill the pipeline, one launch each.
      ASSERT_TRUE(Eventually([&] {
        return services_.executor().load() >= std::chrono::microseconds(id) &&
               services_.executor().queued() == 0;
      }));
    }
    ASSERT_TRUE(Eventually([&] { return services_.executor().queued() == calls - 2; }));
  }

  TestServices services_;
  const std::string path_ = absl::StrCat(::testing::TempDir(), "sidewarp-", getpid(), ".lane");
  std::unique_ptr<LaneServer> server_ = LaneServer::Start({.socket_paths = {path_},
                                                           .total_bytes = 6 * RawLane::kSpaceBytes,
                                                           .client_bytes = 3 * RawLane::kSpaceBytes,
                                                           .spin = std::chrono::microseconds(20)},
                                                          services_.get())
                                            .value();
  std::optional<RawLane> neighbour_{path_};
};

TEST_F(LaneServerTest, AClientThatDiesMidCallKeepsItsMemoryOnlyUntilTheDeviceIsDone) {
  const size_t before = server_->bytes();
  uint64_t buffer = 0;
  {
    RawLane lane(path_);
    buffer = lane.welcome().buffer();
    SendToStalledGpu(lane, 50);
  }
  EXPECT_TRUE(Eventually([&] { return !services_.get().buffers.Find(buffer).ok(); }));
  EXPECT_GT(server_->bytes(), before);
}

TEST_F(LaneServerTest, AClientThatNeverReadsItsCompletionsHoldsNothing) {
  RawLane lane(path_);
  for (uint32_t i = 0; i < lane::kRingEntries; ++i)
    lane.Send(LaneLookup({1}, kOut + size_t{16} * i));
  EXPECT_TRUE(Eventually([&] { return lane.header().completions == lane::kRingEntries; }));
  EXPECT_EQ(services_.call_bytes_in_use(), 0);
  ExpectServed(*neighbour_);
}

TEST_F(LaneServerTest, ACacheStepInheritsNothingFromTheRequestBeforeIt) {
  RawLane lane(path_);
  lane.Send(testing::CreateRequest(testing::SpecOf(1, 1, 1, v1::DATA_TYPE_FLOAT32)));
  const std::string id(lane.Receive().create_kv_cache().cache().id());
  const auto decode = [&](int64_t length, float value, bool windowed) {
    v1::CallRequest request = testing::AttendRequest(0, {{id, length, 1, 1}});
    v1::AttentionRequest& call = *request.mutable_attend_kv_cache()->mutable_attention();
    for (v1::Tensor* tensor : {call.mutable_q(), call.mutable_k(), call.mutable_v()}) {
      testing::SetTensor(*tensor, DType::kFloat32, {1, 1, 1}, std::as_bytes(std::span(&value, 1)));
    }
    call.set_scale(0);
    if (windowed) call.set_window_left(0);
    Place(*call.mutable_out_placement(), kOut, sizeof(float));
    lane.Send(request);
    EXPECT_TRUE(lane.Receive().has_attend_kv_cache());
    return *lane.At<float>(kOut);
  };
  EXPECT_EQ(decode(0, 2, /*windowed=*/true), 2);
  EXPECT_EQ(decode(1, 4, /*windowed=*/false), 3);
  lane.Send(v1::CallRequest());
  EXPECT_THAT(lane.Receive().error().message(), HasSubstr("not a CallRequest of a kind"));

  v1::CallRequest request = testing::ExportRequest(id);
  Place(*request.mutable_export_kv_cache()->mutable_k_placement(), kOut, 16);
  Place(*request.mutable_export_kv_cache()->mutable_v_placement(), kOut + 16, 16);
  lane.Send(request);
  EXPECT_TRUE(lane.Receive().has_export_kv_cache());
  EXPECT_THAT(std::vector(lane.At<float>(kOut + 16), lane.At<float>(kOut + 28)),
              ::testing::ElementsAre(2, 4, 0));
}

TEST_F(LaneServerTest, ABrokenEntryClosesTheLane) {
  constexpr uint64_t kEnd = sizeof(lane::Header) + RawLane::kSpaceBytes;
  for (const lane::Entry entry : {lane::Entry{0, 1, 1024},
                                  {kOut, 1025, 1024},
                                  {kOut, 1, 1023},
                                  {kEnd - 1023, 1, 1024},
                                  {UINT64_MAX - 8, 1, 1024},
                                  {kOut, 1, UINT32_MAX}}) {
    RawLane lane(path_);
    lane.Push(entry);
    EXPECT_TRUE(Eventually([&] { return lane.ClosedByServer(); })) << entry.offset;
    EXPECT_EQ(lane.header().completions, 0);
    ASSERT_TRUE(Eventually([&] { return server_->bytes() == neighbour_->welcome().size(); }));
  }
}

TEST_F(LaneServerTest, ACounterThatLeapsOrFallsClosesTheLane) {
  for (const uint32_t counter : {0U, 2 + lane::kRingEntries, UINT32_MAX}) {
    RawLane lane(path_);
    ExpectServed(lane);
    lane.header().requests = counter;
    lane.WakeServer();
    EXPECT_TRUE(Eventually([&] { return lane.ClosedByServer(); })) << counter;
  }
}

TEST_F(LaneServerTest, BadMessagesAndPlacementsFailTheirOwnCall) {
  RawLane lane(path_);
  lane.Send("\xFF\xFF not protobuf");
  EXPECT_EQ(CodeOf(lane.Receive().error()), StatusCode::kInvalidArgument);
  for (const uint64_t offset : {lane.welcome().size(), UINT64_MAX - 15, uint64_t{kOut + 4}}) {
    lane.Send(LaneLookup({1}, offset));
    EXPECT_THAT(lane.Receive().error().message(), HasSubstr("out_placement: offset"));
  }
  v1::CallRequest request = LaneLookup({1});
  request.mutable_lookup()->mutable_out_placement()->set_buffer(12345);
  lane.Send(request);
  EXPECT_EQ(CodeOf(lane.Receive().error()), StatusCode::kNotFound);
  request.mutable_ping()->set_reply_bytes(5000);
  lane.Send(request);
  EXPECT_THAT(lane.Receive().error().message(), HasSubstr("room"));
  ExpectServed(lane);
}

TEST_F(LaneServerTest, NothingOfOneRequestCarriesIntoTheNext) {
  RawLane lane(path_);
  v1::CallRequest request = LaneLookup({3});
  request.set_id(9);
  request.mutable_lookup()->set_padding_id(3);
  lane.Send(request);
  EXPECT_EQ(lane.Receive().id(), 9);
  ExpectServed(lane);
  lane.Send("");
  const v1::CallResponse response = lane.Receive();
  EXPECT_EQ(response.id(), 0);
  EXPECT_THAT(response.error().message(), HasSubstr("not a CallRequest"));
}

TEST_F(LaneServerTest, TooLittleRoomGetsTheShapeAndRunsNothing) {
  RawLane lane(path_);
  lane.Send(OneBagLookup({1}));
  const v1::LookupResponse response = lane.Receive().lookup();
  EXPECT_TRUE(response.needs_room());
  EXPECT_THAT(response.out().shape(), ::testing::ElementsAre(1, TestServices::kDim));
  EXPECT_EQ(services_.executor().launches(), 0);
}

TEST_F(LaneServerTest, IdsAndLengthsRewrittenDuringACallNeverReachOutsideTheTable) {
  constexpr int kCount = 64;
  RawLane lane(path_);
  auto* words = lane.At<volatile int32_t>(kIds);  // The ids, then the one length.
  v1::CallRequest request = LaneLookup(std::vector<int32_t>(kCount));
  v1::LookupRequest& lookup = *request.mutable_lookup();
  lookup.set_on_bad_id(v1::ON_BAD_ID_SKIP);
  lookup.mutable_ids()->clear_data();
  lookup.mutable_lengths()->clear_data();
  Place(*lookup.mutable_ids()->mutable_placement(), kIds, kCount * sizeof(int32_t));
  Place(*lookup.mutable_lengths()->mutable_placement(), kIds + kCount * sizeof(int32_t), 4);

  const std::jthread scribbler([&](const std::stop_token& stop) {
    for (std::minstd_rand random(4); !stop.stop_requested();) {
      words[random() % kCount] = random() % 2 == 0 ? 1 : INT32_MAX;
      words[kCount] = random() % 8 == 0 ? INT32_MAX : kCount;
    }
  });
  for (int answered = 0; answered < 200;) {
    lane.Send(request);
    const v1::CallResponse response = lane.Receive();
    if (response.has_error()) {
      ASSERT_THAT(response.error().message(), HasSubstr("lengths"));
      continue;
    }
    // Every id counted as row 0, row 1 or a skipped one.
    ASSERT_LE(*lane.At<float>(kOut), kCount - response.lookup().skipped_ids());
    ++answered;
  }
}

TEST_F(LaneServerTest, ScribblingOverEverythingUnderLoadHurtsNobodyElse) {
  std::mt19937 random(5);
  for (int round = 0; round < 30; ++round) {
    RawLane lane(path_);
    if (lane.welcome().has_error()) continue;  // Its forerunners' memory is still on its way back.
    for (int i = 0; i < 100; ++i) {
      lane.Send(LaneLookup({i}, kOut + size_t{16} * i));
      const size_t reach = random() % 2 == 0 ? sizeof(lane::Header) : RawLane::kTensors;
      for (int j = 0; j < 20; ++j) *lane.At<volatile uint8_t>(random() % reach) = random();
    }
    ExpectServed(*neighbour_);
  }
}

TEST_F(LaneServerTest, TheMemoryCannotBeResized) {
  const RawLane lane(path_);
  EXPECT_NE(ftruncate(lane.file(), 0), 0);
  EXPECT_NE(ftruncate(lane.file(), off_t{1} << 30), 0);
}

TEST_F(LaneServerTest, MemoryIsLimitedForEachClientAndInAll) {
  const RawLane lane(path_);
  const uint64_t id = lane.welcome().buffer();
  std::optional<RawLane> added(std::in_place, path_, id);
  EXPECT_EQ(added->welcome().space_offset(), 0);
  EXPECT_THAT(RawLane(path_, id).welcome().error().message(), HasSubstr("--lane-client-memory"));
  const RawLane second(path_, 0, 2 * RawLane::kSpaceBytes);
  EXPECT_THAT(RawLane(path_).welcome().error().message(), HasSubstr("--lane-memory"));
  EXPECT_EQ(CodeOf(RawLane(path_, id + 1).welcome().error()), StatusCode::kNotFound);
  added.reset();
  EXPECT_FALSE(RawLane(path_, id).welcome().has_error());
}

TEST_F(LaneServerTest, ANewerClientIsAnsweredInOurVersion) {
  EXPECT_EQ(RawLane(path_, 0, 4096, lane::kVersion + 1).welcome().version(), lane::kVersion);
  EXPECT_EQ(CodeOf(RawLane(path_, 0, 4096, 0).welcome().error()), StatusCode::kInvalidArgument);
}

TEST_F(LaneServerTest, ACancelDropsOnlyTheQueuedCallThatItNames) {
  RawLane lane(path_);
  SendToStalledGpu(lane, 4);
  v1::CallRequest cancel;
  cancel.mutable_cancel()->set_id(3);
  lane.Send(cancel);
  EXPECT_TRUE(lane.Receive().has_cancel());
  services_.gpu().SetStalled(false);
  for (int i = 0; i < 4; ++i) {
    const v1::CallResponse response = lane.Receive();
    EXPECT_EQ(CodeOf(response.error()),
              response.id() == 3 ? StatusCode::kCancelled : StatusCode::kOk);
  }
}

TEST_F(LaneServerTest, ADrainAnswersWhatItHasTakenOnAndThenCloses) {
  neighbour_.reset();
  RawLane lane(path_);
  SendToStalledGpu(lane, 10);
  server_->BeginDrain(kNever);
  EXPECT_FALSE(ConnectForPackets(path_).ok());
  EXPECT_FALSE(lane.ClosedByServer());
  services_.gpu().SetStalled(false);
  for (int i = 0; i < 10; ++i) EXPECT_TRUE(lane.Receive().has_lookup());
  EXPECT_TRUE(Eventually([&] { return lane.ClosedByServer(); }));
}

}  // namespace
}  // namespace sidewarp::server
