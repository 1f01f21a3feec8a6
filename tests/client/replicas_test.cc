// Lists of replicas, and balanced names.
#include <algorithm>
#include <array>
#include <chrono>
#include <future>
#include <memory>
#include <set>
#include <vector>

#include "absl/strings/str_cat.h"
#include "client/cpp/remote/addresses.h"
#include "client/cpp/tensor_memory.h"
#include "tests/client/calls.h"

namespace sidewarp {
namespace {

using ::absl::StatusCode;
using ::testing::AllOf;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

KvCacheSpec SmallCache() { return {.kv_heads = 1, .head_dim = 2, .dtype = DType::kFloat32}; }

// Each value is the same, so that the result is `value` if the cache holds nothing else.
absl::StatusOr<float> StepWith(const KvCache& cache, float value) {
  const float zeros[] = {0, 0};
  const float values[] = {value, value};
  const auto result = cache.Attend({.q = Tensor::Borrow(zeros, {1, 1, 2}),
                                    .k = Tensor::Borrow(zeros, {1, 1, 2}),
                                    .v = Tensor::Borrow(values, {1, 1, 2})});
  if (!result.ok()) return result.status();
  return result->out.values<float>()[0];
}

// As if ShareGpuMemory had made it, with a server that no test has.
Tensor OnGpu(const Tensor& like) {
  class Elsewhere final : public internal::GpuMemory {
    absl::StatusOr<internal::Placement> Lend(std::span<const std::byte> bytes, void* /*stream*/,
                                             internal::Deadline /*deadline*/) override {
      return internal::Placement{.buffer = 1, .size = bytes.size()};
    }
  };
  return internal::Memory::MakeTensor(like.dtype(), like.shape(), like.mutable_bytes(),
                                      std::make_shared<Elsewhere>());
}

class ReplicasTest : public testing::Test {
 protected:
  Client List() const {
    return *Client::Connect(
        {servers_[0].unix_address(), servers_[1].unix_address(), servers_[2].tcp_address()});
  }

  Client Balanced() const {
    return *Client::Connect(absl::StrCat("ipv4:", servers_[0].tcp_address(), ",",
                                         servers_[1].tcp_address(), ",",
                                         servers_[2].tcp_address()));
  }

  std::vector<int64_t> Launched() const {
    std::vector<int64_t> counts;
    const ServerStatus status = List().GetStatus().value();
    counts.reserve(status.devices.size());
    for (const DeviceStatus& device : status.devices) counts.push_back(device.launched_requests);
    return counts;
  }

  std::array<ServerProcess, 3> servers_;
};

TEST_F(ReplicasTest, TakeTurnsInEveryWayOfCalling) {
  const Client list = List();
  const AttentionRequest echo = EchoAttention(1, 0);
  SW_EXPECT_OK(CheckEcho(list.Attention(echo), echo));
  SW_EXPECT_OK(CheckEcho(list.StartAttention(echo).Get(), echo));
  std::promise<absl::Status> called_back;
  list.StartLookup(PairLookup(1, 2), {}, [&](const absl::StatusOr<LookupResult>& result) {
    called_back.set_value(CheckPair(result, 1, 2));
  });
  SW_EXPECT_OK(called_back.get_future().get());
  EXPECT_THAT(Launched(), Each(1));

  std::vector<Future<LookupResult>> futures;
  futures.reserve(300);
  for (int i = 0; i < 300; ++i) futures.push_back(list.StartLookup(PairLookup(i % 8, 3)));
  for (int i = 0; i < 300; ++i) SW_EXPECT_OK(CheckPair(futures[i].Get(), i % 8, 3));
  EXPECT_THAT(Launched(), Each(101));
}

TEST_F(ReplicasTest, TensorsOnAGpuAreRefusedByName) {
  const auto refuses = [](const std::string& field) {
    return StatusIs(StatusCode::kInvalidArgument, HasSubstr(field + " is on a GPU"));
  };
  const Tensor row = *Tensor::Allocate(DType::kFloat32, {1, 2});
  AttentionRequest attention = EchoAttention(1, 0);
  attention.v = OnGpu(attention.v);
  LookupRequest lookup = PairLookup(1, 2);
  lookup.out = OnGpu(row);
  for (const Client& client : {List(), Balanced()}) {
    EXPECT_THAT(client.Attention(attention).status(), refuses("v"));
    EXPECT_THAT(client.StartLookup(lookup).Get().status(), refuses("out"));
  }

  const int32_t id[] = {1};
  const UpsertRequest upsert = {
      .model = lookup.model, .table = "narrow", .ids = Tensor::Borrow(id), .rows = OnGpu(row)};
  EXPECT_THAT(List().Upsert(upsert).status(), refuses("rows"));
  const UpdateRequest update = {.model = lookup.model,
                                .features = lookup.features,
                                .ids = lookup.ids,
                                .lengths = lookup.lengths,
                                .grads = OnGpu(row)};
  EXPECT_THAT(List().StartUpdate(update).Get().status(), refuses("grads"));
}

TEST_F(ReplicasTest, TheDeadAreRoutedAroundAndNamed) {
  const Client list = List();
  servers_[0].Kill();
  for (int i = 0; i < 6; ++i) SW_EXPECT_OK(CheckPair(list.Lookup(PairLookup(i, 1)), i, 1));
  EXPECT_THAT(List().GetStatus()->unreachable, ElementsAre(HasSubstr("server 0 of 3")));

  servers_[1].Kill();
  servers_[2].Kill();
  EXPECT_THAT(list.Lookup(PairLookup(0, 1)).status(),
              StatusIs(StatusCode::kUnavailable, AllOf(HasSubstr(servers_[0].unix_address()),
                                                       HasSubstr(servers_[1].unix_address()),
                                                       HasSubstr(servers_[2].tcp_address()))));
  servers_[0].Start();
  SW_EXPECT_OK(CheckPair(list.Lookup(PairLookup(0, 1)), 0, 1));
}

TEST_F(ReplicasTest, StalledCallsEndByTimeoutOrCancellation) {
  const Client list = List();
  for (const ServerProcess& server : servers_) server.Freeze();
  std::vector<Future<LookupResult>> stalled;
  stalled.reserve(150);
  for (int i = 0; i < 150; ++i) stalled.push_back(list.StartLookup(PairLookup(1, 2)));
  // That is more calls than threads, so the next ones end in the queue.
  const CallOptions briefly = {.timeout = std::chrono::milliseconds(20)};
  EXPECT_THAT(list.StartPing({}, briefly).Get().status(), StatusIs(StatusCode::kDeadlineExceeded));
  EXPECT_THAT(list.Ping({}, briefly).status(), StatusIs(StatusCode::kDeadlineExceeded));
  const WriteToken token = NewWriteToken();
  EXPECT_EQ(TokenToRetry(list.StartUpsert({.token = token}, briefly).Get().status()), token);
  for (const int i : {149, 0}) {
    stalled[i].Cancel();
    EXPECT_THAT(stalled[i].Get().status(), StatusIs(StatusCode::kCancelled));
  }
  for (const ServerProcess& server : servers_) server.Thaw();
  for (int i = 1; i < 149; ++i) SW_EXPECT_OK(CheckPair(stalled[i].Get(), 1, 2));
}

TEST_F(ReplicasTest, AModelIsFoundWhereItIsAndWrittenEverywhere) {
  const Client list = List();
  const float rows[] = {1, 2};
  const int one[] = {1};
  const std::vector<Table> tables = {{"t", Tensor::Borrow(rows, {2, 1})}};
  const LookupRequest lookup = {
      .model = "m", .features = {"t"}, .ids = Tensor::Borrow(one), .lengths = Tensor::Borrow(one)};
  const auto values = [&] {
    std::vector<float> found;
    for (const Client& member : list.members())
      found.push_back(member.Lookup(lookup).value().out.values<float>()[0]);
    return found;
  };
  EXPECT_THAT(list.Lookup(lookup).status(), StatusIs(StatusCode::kNotFound));
  SW_ASSERT_OK(list.members()[1].PutTables("m", tables));
  for (int i = 0; i < 3; ++i) SW_EXPECT_OK(list.Lookup(lookup));

  SW_ASSERT_OK(list.PutTables("m", tables, {.shard_by = ShardBy::kReplicate}));
  EXPECT_THAT(list.RollBackModel("m").status(),
              StatusIs(StatusCode::kFailedPrecondition, HasSubstr("server 0 of 3")));
  LookupRequest keeping = lookup;
  keeping.keep_ids = true;
  SW_ASSERT_OK(list.Update({.model = "m",
                            .kept_ids = list.Lookup(keeping).value().kept_ids,
                            .grads = Tensor::Borrow(std::span(rows).first(1), {1, 1}),
                            .optimizer = Optimizer::kSgd,
                            .lr = 0.5}));
  EXPECT_THAT(values(), Each(1.5));
  SW_ASSERT_OK(list.PutTables("m", tables, {.shard_by = ShardBy::kReplicate}));
  EXPECT_THAT(values(), Each(2));
  SW_ASSERT_OK(list.RollBackModel("m"));
  EXPECT_THAT(values(), Each(1.5));

  // As a rollback leaves them that fails after the first member.
  const int64_t newer = list.members()[0].RollBackModel("m").value().version;
  EXPECT_THAT(values(), ElementsAre(2, 1.5, 1.5));
  for (int repeat = 0; repeat < 2; ++repeat) {
    SW_ASSERT_OK(list.RollBackModel("m", newer));
    EXPECT_THAT(values(), Each(2));
  }
  SW_ASSERT_OK(list.UnloadModel("m"));
  EXPECT_THAT(list.DescribeModel("m").status(), StatusIs(StatusCode::kNotFound));
}

TEST_F(ReplicasTest, ACacheStaysWithItsServer) {
  for (const Client& client : {List(), Balanced()}) {
    std::vector<KvCache> caches;
    std::set<std::string> owners;
    ASSERT_TRUE(Eventually([&] {
      caches.push_back(client.CreateKvCache(SmallCache()).value());
      owners.insert(caches.back().spec().server);
      return owners.size() == 3;
    }));
    for (const KvCache& cache : caches) {
      EXPECT_EQ(StepWith(cache, 2).value(), 2);
      const KvCache fork = cache.Fork().value();
      EXPECT_EQ(fork.spec().server, cache.spec().server);
      EXPECT_EQ(StepWith(fork, 4).value(), 3);
    }

    const float zeros[] = {0, 0, 0, 0};
    const KvRequest reading = {.q = Tensor::Borrow(zeros, {2, 1, 2})};
    const KvCache beside = client.CreateKvCache(caches[0].spec()).value();
    SW_ASSERT_OK(StepWith(beside, 5));
    const KvStep together[] = {{caches[0], 1, 0}, {beside, 1, 0}};
    EXPECT_THAT(client.Attend(together, reading).value().out.ToFloats(), ElementsAre(2, 2, 5, 5));
    const KvStep apart[] = {{caches[0], 1, 0}, {caches.back(), 1, 0}};
    EXPECT_THAT(client.Attend(apart, reading).status(),
                StatusIs(StatusCode::kInvalidArgument, HasSubstr("must be on one server")));
  }
}

TEST_F(ReplicasTest, ABalancedNameSpreadsCallsAndSurvivesADeath) {
  const Client client = Balanced();
  EXPECT_TRUE(Eventually([&] {
    SW_EXPECT_OK(CheckPair(client.StartLookup(PairLookup(1, 2)).Get(), 1, 2));
    return std::ranges::min(Launched()) > 0;
  }));
  servers_[1].Kill();
  for (int i = 0; i < 6; ++i) SW_EXPECT_OK(CheckPair(client.Lookup(PairLookup(i, 2)), i, 2));
  const AttentionRequest large = EchoAttention(4, 0);
  for (int i = 0; i < 2; ++i) SW_EXPECT_OK(CheckEcho(client.Attention(large), large));
  EXPECT_THAT(client.UnloadModel("shop"),
              StatusIs(StatusCode::kFailedPrecondition, HasSubstr("list of their addresses")));
}

TEST_F(ReplicasTest, AListMayBeOneStringWithCommas) {
  const auto list =
      Client::Connect(absl::StrCat(servers_[0].unix_address(), ",", servers_[1].tcp_address(), ", ",
                                   servers_[2].unix_address()));
  SW_ASSERT_OK(list);
  EXPECT_EQ(list->members().size(), 3);
  EXPECT_THAT(list->GetStatus().value().unreachable, testing::IsEmpty());
  const ScratchFolder folder;
  const std::string one = "unix:" + folder.PathOf("a,b");
  EXPECT_THAT(Client::Connect(one).status().message(), HasSubstr("path must have no comma"));
}

TEST(AddressTest, AListMustMakeSense) {
  EXPECT_THAT(Client::Connect(std::vector<std::string>()).status().message(), HasSubstr("empty"));
  EXPECT_THAT(Client::Connect({"unix:a", "unix:a"}).status().message(), HasSubstr("twice"));
  EXPECT_THAT(Client::Connect({"unix:a", "dns:///localhost:1"}).status().message(),
              HasSubstr("one server"));
}

TEST_F(ReplicasTest, AWrongAddressIsToldHowToBeRight) {
  const std::string tcp = servers_[0].tcp_address();
  servers_[0].Kill();
  const std::pair<std::string, const char*> mistakes[] = {
      {"unix:", "HOST:PORT or unix:PATH"},
      {tcp + ",", "the address is ''"},
      {"http://" + tcp, "not a URL"},
      {"ipv4:" + tcp + ",localhost" + tcp.substr(tcp.rfind(':')), "use dns:///NAME:PORT"},
      {tcp + "/", "check its host and its port"},
      {"ipv4:" + tcp, "start its replicas"}};
  for (const auto& [address, advice] : mistakes) {
    EXPECT_THAT(Client::Connect(address).status().message(), HasSubstr(advice)) << address;
  }
}

TEST(AddressTest, GivesTheHostThatACertificateMustName) {
  EXPECT_EQ(internal::HostOf("dns:///name.test:7410"), "name.test");
  EXPECT_EQ(internal::HostOf("dns://127.0.0.1:53/name.test"), "name.test");
  EXPECT_EQ(internal::HostOf("ipv4:127.0.0.2:1,127.0.0.3:1"), "127.0.0.2");
  EXPECT_EQ(internal::HostOf("ipv6:[::1]:1,[::1]:2"), "::1");
}

}  // namespace
}  // namespace sidewarp
