// The lane, in a program without gRPC, so that it can run under ThreadSanitizer.
#include <chrono>
#include <fstream>
#include <random>
#include <vector>

#include "client/cpp/lane/free_list.h"
#include "client/cpp/router.h"
#include "tests/client/calls.h"

namespace sidewarp {
namespace {

using ::absl::StatusCode;
using ::std::chrono::milliseconds;

Client ConnectByLane(const ServerProcess& server, ClientOptions options = {}) {
  options.transport = Transport::kLane;
  Client client(std::make_shared<internal::Router>(server.unix_address(), options, nullptr),
                nullptr);
  SW_EXPECT_OK(client.Ping());
  return client;
}

int MappedRegions() {
  std::ifstream maps("/proc/self/maps");
  int count = 0;
  for (std::string line; std::getline(maps, line);)
    count += line.find("memfd:") != std::string::npos;
  return count;
}

INSTANTIATE_TEST_SUITE_P(
    Lane, AnyTransportTest,
    testing::Values(Way{"Spinning", [](const ServerProcess& s) { return ConnectByLane(s); }},
                    Way{"Sleeping",
                        [](const ServerProcess& s) { return ConnectByLane(s, {.spin = {}}); }}),
    testing::PrintToStringParamName());

TEST(LaneTest, TheServerWorksOnAllocatedTensorsInPlace) {
  const ServerProcess server;
  const Client client = ConnectByLane(server);
  const AttentionRequest request = EchoAttention(1, 0, &client);
  server.Freeze();
  Future<AttentionResult> future = client.StartAttention(request);
  request.v.mutable_values<float>()[0] = 42;  // Too late for a copy.
  server.Thaw();
  SW_ASSERT_OK(future.Get());
  EXPECT_EQ(request.out.values<float>()[0], 42);
}

TEST(LaneTest, CopiesWhatTheServerCannotReach) {
  const ServerProcess server;
  const Client client = ConnectByLane(server);
  const Client other = ConnectByLane(server);
  AttentionRequest request = EchoAttention(1, 0, &other);
  request.out = *client.Allocate(DType::kFloat32, {1 << 19})
                     ->View(DType::kFloat32, request.v.shape(), /*offset=*/4);
  SW_EXPECT_OK(CheckEcho(client.Attention(request), request));
}

TEST(LaneTest, MemoryOfATimedOutCallIsNotReusedUntilItsCompletion) {
  const ServerProcess server;
  const Client client = ConnectByLane(server);
  const auto next_address = [&] { return client.Allocate(DType::kBool, {1})->bytes().data(); };
  const std::byte* lowest = next_address();
  server.Freeze();
  EXPECT_THAT(
      client.Attention(EchoAttention(1, 0, &client), {.timeout = milliseconds(20)}).status(),
      StatusIs(StatusCode::kDeadlineExceeded));
  EXPECT_GT(next_address(), lowest + (2 << 20));
  server.Thaw();
  EXPECT_TRUE(Eventually([&] { return next_address() == lowest; }));
}

TEST(LaneTest, AddedSpaceGoesBackWhenUnused) {
  const ServerProcess server({"--lane-memory=64MiB", "--lane-client-memory=64MiB"});
  const Client client = ConnectByLane(server);
  const Client other = ConnectByLane(server);
  const int before = MappedRegions();
  {
    const absl::StatusOr<Tensor> large = client.Allocate(DType::kBool, {40 << 20});
    SW_ASSERT_OK(large);
    EXPECT_EQ(MappedRegions(), before + 1);
    EXPECT_THAT(other.Allocate(DType::kBool, {40 << 20}).status(),
                StatusIs(StatusCode::kResourceExhausted));
  }
  EXPECT_TRUE(Eventually([&] { return MappedRegions() == before; }));
  EXPECT_TRUE(Eventually([&] { return other.Allocate(DType::kBool, {40 << 20}).ok(); }));
}

TEST(LaneTest, TradesEmptyRegionsForALargerOne) {
  const ServerProcess server({"--lane-client-memory=64MiB"});
  const Client client = ConnectByLane(server);
  for (const int mebibytes : {30, 40, 50}) {
    SW_EXPECT_OK(client.Allocate(DType::kBool, {mebibytes << 20}));
  }
}

TEST(LaneTest, CallsWaitForRoomUnlessTheyCanNeverFit) {
  const ServerProcess server({"--lane-client-memory=9MiB"});
  const Client client = ConnectByLane(server);
  std::vector<AttentionRequest> requests;
  std::vector<Future<AttentionResult>> futures;
  for (int i = 0; i < 12; ++i) {
    requests.push_back(EchoAttention(i == 5 ? 8 : 2, i));
    futures.push_back(client.StartAttention(requests.back()));
  }
  for (int i = 11; i >= 0; --i) {
    EXPECT_THAT(CheckEcho(futures[i].Get(), requests[i]),
                StatusIs(i == 5 ? StatusCode::kResourceExhausted : StatusCode::kOk));
  }
  EXPECT_THAT(client.Ping({.request_bytes = 2 << 20}).status(),
              StatusIs(StatusCode::kResourceExhausted));
}

TEST(LaneTest, QueuedCallsTimeOutAndFailLikeOthers) {
  ServerProcess server;
  const Client client = ConnectByLane(server);
  server.Freeze();
  std::vector<Future<PingResult>> futures;
  futures.reserve(300);
  for (int i = 0; i < 300; ++i) futures.push_back(client.StartPing());
  EXPECT_THAT(client.Ping({}, {.timeout = milliseconds(10)}).status(),
              StatusIs(StatusCode::kDeadlineExceeded));
  server.Kill();
  for (auto& future : futures)
    EXPECT_THAT(future.Get().status(), StatusIs(StatusCode::kUnavailable));
}

TEST(LaneTest, AnIdleClientNoticesARestartBeforeItsNextCall) {
  ServerProcess server;
  const Client client = ConnectByLane(server);
  server.Kill();
  EXPECT_TRUE(Eventually([&] { return !client.has_lane(); }));
  server.Start();
  SW_EXPECT_OK(client.Ping());
}

TEST(LaneTest, ClosedClientsLeaveNothingMapped) {
  const ServerProcess server({"--lane-memory=64MiB", "--lane-client-memory=64MiB"});
  const int before = MappedRegions();
  for (int i = 0; i < 4; ++i) SW_ASSERT_OK(ConnectByLane(server).Ping());
  EXPECT_LE(MappedRegions(), before);
}

TEST(FreeListTest, NeverHandsOutAByteTwiceAndGetsAllBack) {
  constexpr size_t kSize = 500;
  internal::FreeList list(0, kSize);
  std::vector<bool> used(kSize);
  std::vector<std::pair<size_t, size_t>> taken;
  std::mt19937 random(1);
  for (int step = 0; step < 5000 || !taken.empty(); ++step) {
    const size_t size = 1 + random() % 40;
    if (const auto offset = step < 5000 && random() % 2 ? list.Take(size) : std::nullopt) {
      for (size_t i = *offset; i < *offset + size; ++i) {
        ASSERT_FALSE(used.at(i));
        used[i] = true;
      }
      taken.emplace_back(*offset, size);
    } else if (!taken.empty()) {
      std::swap(taken[random() % taken.size()], taken.back());
      list.Give(taken.back().first, taken.back().second);
      for (size_t i = 0; i < taken.back().second; ++i) used[taken.back().first + i] = false;
      taken.pop_back();
    }
  }
  EXPECT_EQ(list.Take(kSize), 0);
}

}  // namespace
}  // namespace sidewarp
