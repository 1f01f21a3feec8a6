// Connecting, gRPC and models.
#include <sys/mman.h>

#include <chrono>
#include <numeric>
#include <vector>

#include "client/cli/reference.h"
#include "sidewarp/host_limits.h"
#include "tests/client/calls.h"

namespace sidewarp {
namespace {

using ::absl::StatusCode;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

template <Transport kTransport>
Client ConnectByTcp(const ServerProcess& server) {
  return *Client::Connect(server.tcp_address(), {.transport = kTransport});
}

INSTANTIATE_TEST_SUITE_P(Grpc, AnyTransportTest,
                         testing::Values(Way{"Stream", ConnectByTcp<Transport::kGrpc>},
                                         Way{"Unary", ConnectByTcp<Transport::kUnary>}),
                         testing::PrintToStringParamName());

TEST(ConnectTest, TakesTheLaneWhereThereIsOne) {
  const ServerProcess server;
  EXPECT_TRUE(Client::Connect(server.unix_address())->has_lane());
  EXPECT_FALSE(Client::Connect(server.tcp_address())->has_lane());
  EXPECT_FALSE(Client::Connect(server.unix_address(), {.transport = Transport::kGrpc})->has_lane());
  EXPECT_THAT(Client::Connect(server.tcp_address(), {.transport = Transport::kLane}).status(),
              StatusIs(StatusCode::kInvalidArgument, HasSubstr("needs a unix socket")));
}

TEST(ConnectTest, FallsBackToGrpcUnlessToldNotTo) {
  const ServerProcess server({"--lane-client-memory=1MiB"});
  const absl::StatusOr<Client> client = Client::Connect(server.unix_address());
  SW_ASSERT_OK(client);
  EXPECT_FALSE(client->has_lane());
  SW_EXPECT_OK(CheckPair(client->Lookup(PairLookup(1, 2)), 1, 2));
  EXPECT_THAT(Client::Connect(server.unix_address(), {.transport = Transport::kLane}).status(),
              StatusIs(StatusCode::kResourceExhausted));
}

TEST(ConnectTest, ACallTooLargeForTheLaneGoesOverGrpc) {
  const ServerProcess server({"--lane-client-memory=9MiB"});
  const Client client = *Client::Connect(server.unix_address());
  ASSERT_TRUE(client.has_lane());
  const AttentionRequest request = EchoAttention(8, 0);
  SW_EXPECT_OK(CheckEcho(client.Attention(request), request));
  SW_EXPECT_OK(CheckEcho(client.StartAttention(request).Get(), request));
}

TEST(ConnectTest, SaysWhatToDoWithoutAServer) {
  ServerProcess server;
  server.Kill();
  for (const std::string& address : {server.tcp_address(), server.unix_address()}) {
    EXPECT_THAT(Client::Connect(address).status(),
                StatusIs(StatusCode::kUnavailable, HasSubstr("no server answers at " + address)));
  }
  EXPECT_THAT(Client::Connect(server.folder().PathOf("s")).status().message(),
              HasSubstr("HOST:PORT or unix:PATH"));
}

TEST(ModelTest, PutsListsAndUnloadsTables) {
  const ServerProcess server;
  const Client client = *Client::Connect(server.unix_address());
  std::vector<float> rows(600'000);  // Several pieces.
  std::iota(rows.begin(), rows.end(), 0);
  size_t progress = 0;
  const absl::StatusOr<ModelStatus> model =
      client.PutTables("new", {{"big", Tensor::Borrow(rows, {200'000, 3})}},
                       {.progress = [&](size_t sent, size_t) { progress = sent; }});
  SW_ASSERT_OK(model);
  EXPECT_EQ(progress, rows.size() * sizeof(float));
  EXPECT_EQ(model->tables.at(0).rows, 200'000);

  LookupRequest request = PairLookup(0, 199'999);
  request.model = "new";
  request.features = {"big"};
  EXPECT_THAT(client.Lookup(request)->out.ToFloats(), ElementsAre(599'997, 599'999, 600'001));
  const ServerStatus status = *client.GetStatus();
  EXPECT_EQ(status.models.size(), 2);
  EXPECT_EQ(status.devices.at(0).backend, "cpu");
  EXPECT_EQ(status.devices.at(0).launched_requests, 1);

  SW_EXPECT_OK(client.UnloadModel("new"));
  EXPECT_THAT(client.UnloadModel("new"), StatusIs(StatusCode::kNotFound));
}

TEST(ModelTest, LoadsASafetensorsFile) {
  const ServerProcess server;
  const Client client = ConnectByTcp<Transport::kAuto>(server);
  SW_ASSERT_OK(client.LoadTables("copy", server.folder().PathOf("shop.safetensors")));
  LookupRequest request = PairLookup(6, 7);
  request.model = "copy";
  SW_EXPECT_OK(CheckPair(client.Lookup(request), 6, 7));
}

TEST(ModelTest, ExportsLoadsAgainAndRollsBack) {
  const ServerProcess server;
  const Client client = ConnectByTcp<Transport::kAuto>(server);
  const ModelStatus first = *client.DescribeModel("shop");
  const std::string path = server.folder().PathOf("saved.safetensors");
  EXPECT_THAT(client.ExportModel("shop", server.folder().PathOf("no/folder")).status(),
              StatusIs(StatusCode::kNotFound, HasSubstr("no/folder")));
  SW_ASSERT_OK(client.ExportModel("shop", path, {.tables = {"narrow"}}));

  const auto halve = [](TableSpec& table) { table.store_as = RowFormat::kFloat16; };
  const absl::StatusOr<ModelStatus> second = client.LoadTables("shop", path, {.configure = halve});
  SW_ASSERT_OK(second);
  ASSERT_EQ(second->tables.size(), 1);
  EXPECT_EQ(second->tables[0].format, RowFormat::kFloat16);
  EXPECT_EQ(second->previous_version, first.version);
  SW_EXPECT_OK(CheckPair(client.Lookup(PairLookup(6, 7)), 6, 7));
  for (int i = 0; i < 2; ++i)
    EXPECT_EQ(client.RollBackModel("shop", first.version)->tables, first.tables);
}

TEST(ModelTest, AFailedLoadLeavesTheOldModelServing) {
  const ServerProcess server;
  const Client client = ConnectByTcp<Transport::kAuto>(server);
  const std::vector<TableSpec> specs = {{"narrow", DType::kFloat32, 1 << 20, 2}};
  std::stop_source stop;
  absl::Status second_piece = absl::DataLossError("the disk failed");
  const auto read = [&](size_t, size_t offset, std::span<std::byte> into) {
    std::ranges::fill(into, std::byte{0});
    if (offset > 0 && second_piece.ok()) stop.request_stop();
    return offset > 0 ? second_piece : absl::OkStatus();
  };
  EXPECT_EQ(client.StreamTables("shop", specs, read).status(), second_piece);
  second_piece = absl::OkStatus();
  EXPECT_THAT(client.StreamTables("shop", specs, read, {.stop = stop.get_token()}).status(),
              StatusIs(StatusCode::kCancelled));
  EXPECT_THAT(client.StreamTables("shop", specs, read, {.device = "tpu:9"}).status().message(),
              HasSubstr("tpu:9"));
  EXPECT_THAT(client.PutTables("shop", {{"flat", PairLookup(1, 2).ids}}).status().message(),
              HasSubstr("table 'flat' is [2]"));
  SW_EXPECT_OK(CheckPair(client.Lookup(PairLookup(1, 2)), 1, 2));
}

TEST(LargeTensorTest, GoesPastTwoGibibytesBothWays) {
  if (UsableHostMemory() < size_t{14} << 30) GTEST_SKIP() << "this needs 14 GiB of memory";
  const ServerProcess server({"--host-memory=5GiB"});
  const AttentionRequest request = EchoAttention(2100, 0);
  SW_EXPECT_OK(CheckEcho(ConnectByTcp<Transport::kAuto>(server).Attention(request), request));
}

TEST(LargeTensorTest, TheServersRefusalReachesTheCaller) {
  const ServerProcess server({"--host-memory=16MiB"});
  EXPECT_THAT(ConnectByTcp<Transport::kAuto>(server).Attention(EchoAttention(32, 0)).status(),
              StatusIs(StatusCode::kResourceExhausted));
}

TEST(LargeTensorTest, AnUploadThatIsStuckInItsSocketsCanBeCancelled) {
  const ServerProcess server;
  const Client client = ConnectByTcp<Transport::kAuto>(server);
  const AttentionRequest request = EchoAttention(64, 0);
  // After large calls, gRPC's windows are wider than the sockets' buffers.
  for (int i = 0; i < 2; ++i) SW_ASSERT_OK(client.Attention(request));
  Future<AttentionResult> future = client.StartAttention(request);
  future.WaitFor(std::chrono::milliseconds(3));
  server.Freeze();
  future.WaitFor(std::chrono::milliseconds(100));
  future.Cancel();
  EXPECT_TRUE(future.WaitFor(std::chrono::seconds(10)));
  server.Thaw();
  SW_EXPECT_OK(CheckEcho(client.Attention(request), request));
}

// Unmapping makes any later read of the memory fail.
TEST(LargeTensorTest, BorrowedMemoryIsFreeWhenAnInterruptedCallReturns) {
  const ServerProcess server;
  const Client client = ConnectByTcp<Transport::kAuto>(server);
  AttentionRequest request = EchoAttention(64, 0);
  const size_t size = request.v.bytes().size();
  for (int micros = 500; micros < 100'000; micros *= 2) {
    void* memory = mmap(nullptr, size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    request.v = Tensor::Borrow(std::span(static_cast<const std::byte*>(memory), size),
                               DType::kFloat32, request.v.shape());
    const absl::Status status =
        client.Attention(request, {.timeout = std::chrono::microseconds(micros)}).status();
    munmap(memory, size);
    EXPECT_TRUE(status.ok() || absl::IsDeadlineExceeded(status)) << status;
  }
  request = EchoAttention(16, 1);
  SW_EXPECT_OK(CheckEcho(client.Attention(request), request));
}

TEST(TensorTest, ViewsShareMemoryAndStayInside) {
  const std::vector<float> values = {1, 2, 3, 4};
  const Tensor tensor = *Tensor::FromFloats(values, DType::kBFloat16, {2, 2});
  EXPECT_THAT(tensor.View(DType::kBFloat16, {2}, 4)->ToFloats(), ElementsAre(3, 4));
  EXPECT_FALSE(tensor.View(DType::kBFloat16, {2}, 6).ok());
  EXPECT_FALSE(tensor.View(DType::kBFloat16, {1}, 1).ok());
  EXPECT_FALSE(Tensor::FromFloats(values, DType::kFloat32, {5}).ok());
  EXPECT_THAT(Tensor::Allocate(DType::kFloat32, {-1}).status().message(), HasSubstr("[-1]"));
}

// `sidewarp bench` and the demo rely on these to fail.
TEST(ReferenceTest, NoticesWrongResults) {
  const ServerProcess server;
  const Client client = *Client::Connect(server.unix_address());
  const reference::Tables tables(/*count=*/1, /*rows=*/100, /*dim=*/8, DType::kFloat16);
  SW_ASSERT_OK(client.StreamTables("made-up", tables.specs(), tables.reader()));
  LookupRequest request = PairLookup(3, 99);
  request.model = "made-up";
  request.features = tables.names();
  const Tensor out = client.Lookup(request)->out;
  SW_EXPECT_OK(tables.CheckBag(request, out, 0));
  std::vector<float> row = out.ToFloats();
  SW_EXPECT_OK(reference::CheckRow(out, 0, row));
  out.mutable_values<float>()[7] += 0.01;
  EXPECT_THAT(tables.CheckBag(request, out, 0), StatusIs(StatusCode::kDataLoss));
  EXPECT_THAT(reference::CheckRow(out, 0, row), StatusIs(StatusCode::kDataLoss));
}

}  // namespace
}  // namespace sidewarp
