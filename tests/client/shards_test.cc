// A model on three servers, against the same model on one.
#include <array>
#include <atomic>
#include <cmath>
#include <numeric>
#include <random>
#include <thread>
#include <vector>

#include "tests/client/calls.h"

namespace sidewarp {
namespace {

using ::absl::StatusCode;
using ::testing::AllOf;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::NanSensitiveFloatNear;
using ::testing::Pointwise;

template <class T>
Tensor Owned(const std::vector<T>& values, const Shape& shape = {}) {
  const Tensor view = Tensor::Borrow(values, shape);
  const Tensor copy = Tensor::Allocate(view.dtype(), view.shape()).value();
  std::ranges::copy(view.bytes(), copy.mutable_bytes().begin());
  return copy;
}

struct Kind {
  const char* name;
  int64_t rows;
  int64_t dim;
  bool keyed = false;
};
// The first three have one dim, as pooling none needs. "tiny" leaves a shard without rows.
constexpr Kind kKinds[] = {
    {"big", 100, 4}, {"tiny", 2, 4}, {"keyed", 40, 4, true}, {"odd", 7, 3}, {"key", 1, 2, true}};

// Draws a model's tables, and requests on them.
class Dice {
 public:
  int64_t Below(int64_t end) { return static_cast<int64_t>(random_() % end); }
  bool OneIn(int64_t n) { return Below(n) == 0; }

  // Multiples of 1/8, whose sums are exact in any order.
  Tensor Floats(const Shape& shape) {
    std::vector<float> values(
        std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies()));
    for (float& value : values) value = static_cast<float>(Below(33) - 16) / 8;
    return Owned(values, shape);
  }

  std::vector<Table> Tables() {
    std::vector<Table> tables;
    for (const Kind& kind : kKinds) {
      std::vector<int64_t> keys(kind.rows);
      for (int64_t row = 0; row < kind.rows; ++row) keys[row] = KeyOf(row);
      tables.push_back(
          {kind.name, Floats({kind.rows, kind.dim}), kind.keyed ? Owned(keys) : Tensor()});
    }
    return tables;
  }

  LookupRequest Lookup(bool trainable) {
    LookupRequest request = {.model = "m",
                             .on_bad_id = OneIn(4) ? OnBadId::kError : OnBadId::kSkip};
    const bool pooled = !OneIn(5);
    const int64_t batch = Below(5);
    if (OneIn(2)) request.padding_id = Below(3) - 1;
    std::vector<int64_t> ids;
    std::vector<int32_t> offsets = {0};
    for (int feature = 0, count = 1 + static_cast<int>(Below(4)); feature < count; ++feature) {
      const Kind& kind = kKinds[Below(pooled ? std::ssize(kKinds) : 3)];
      request.features.emplace_back(kind.name);
      request.pooling.push_back(pooled ? static_cast<Pooling>(Below(trainable ? 2 : 3))
                                       : Pooling::kNone);
      if (pooled && !trainable && kind.keyed && OneIn(6)) request.pooling.back() = Pooling::kCount;
      const bool once = batch > 0 && OneIn(4);
      if (once) request.once.push_back(feature);
      for (int64_t bag = 0; bag < (once ? 1 : batch); ++bag) {
        for (int64_t left = Below(6); left > 0; --left) {
          const int64_t row = OneIn(8) ? Below(kind.rows + 4) - 2 : Below(kind.rows);
          ids.push_back(kind.keyed ? KeyOf(row) : row);
        }
        offsets.push_back(static_cast<int32_t>(ids.size()));
      }
    }
    request.ids = Owned(ids);
    if (OneIn(2)) request.weights = Floats({std::ssize(ids)});
    if (OneIn(2)) {
      request.offsets = Owned(offsets);
    } else {
      std::adjacent_difference(offsets.begin(), offsets.end(), offsets.begin());
      request.lengths = Owned(std::vector(offsets.begin() + 1, offsets.end()));
    }
    return request;
  }

  static int64_t KeyOf(int64_t row) { return (row % 2 == 0 ? row : -row) * 1'000'000'007; }

 private:
  std::mt19937_64 random_{8};  // NOLINT(bugprone-random-generator-seed)
};

void ExpectSame(const absl::StatusOr<LookupResult>& got, const absl::StatusOr<LookupResult>& want,
                float tolerance) {
  ASSERT_EQ(got.status(), want.status());
  if (!want.ok()) return;
  ASSERT_EQ(got->out.dtype(), want->out.dtype());
  ASSERT_EQ(got->out.shape(), want->out.shape());
  EXPECT_THAT(got->out.ToFloats(),
              Pointwise(NanSensitiveFloatNear(tolerance), want->out.ToFloats()));
  EXPECT_EQ(got->skipped_ids, want->skipped_ids);
  EXPECT_EQ(got->unknown_ids, want->unknown_ids);
}

class ShardsTest : public testing::TestWithParam<ShardBy> {
 protected:
  std::vector<std::string> Addresses() const {
    return {shards_[0].tcp_address(), shards_[1].unix_address(), shards_[2].unix_address()};
  }

  void LoadBoth(ShardBy by) {
    const std::vector<Table> tables = dice_.Tables();
    const LoadOptions options = {
        .configure = [](TableSpec& table) { table.capacity = table.keyed ? table.rows + 9 : 0; },
        .shard_by = by};
    SW_ASSERT_OK(one_.PutTables("m", tables, options));
    SW_ASSERT_OK(list_.PutTables("m", tables, options));
  }

  void ExpectSameLookups(const Client& client, int count, float tolerance) {
    for (int i = 0; i < count && !HasFailure(); ++i) {
      SCOPED_TRACE(i);
      LookupRequest request = dice_.Lookup(/*trainable=*/false);
      const bool narrow = dice_.OneIn(8);
      if (narrow) request.out_dtype = DType::kFloat16;
      ExpectSame(client.Lookup(request), one_.Lookup(request), narrow ? 0.02F : tolerance);
    }
  }

  // Six rows, two on each shard, that all hold `value`.
  static absl::StatusOr<ModelStatus> PutLevel(const Client& client, float value,
                                              LoadOptions options = {}) {
    options.shard_by = ShardBy::kRows;
    return client.PutTables("level", {{"t", Owned(std::vector<float>(6, value), {6, 1})}}, options);
  }

  static LookupRequest Level(const std::vector<int64_t>& ids = {0, 2, 4}) {
    return {.model = "level",
            .features = {"t"},
            .ids = Owned(ids),
            .lengths = Owned(std::vector<int>(ids.size(), 1))};
  }

  static std::vector<float> Values(const absl::StatusOr<LookupResult>& result) {
    EXPECT_EQ(result.status(), absl::OkStatus());
    return result.ok() ? result->out.ToFloats() : std::vector<float>{NAN};
  }

  const ScratchFolder folder_;
  ServerProcess whole_;
  std::array<ServerProcess, 3> shards_ = {
      ServerProcess(), ServerProcess({"--data-dir=" + folder_.PathOf("data")}), ServerProcess()};
  const Client one_ = Client::Connect(whole_.unix_address()).value();
  const Client list_ = Client::Connect(Addresses()).value();
  Dice dice_;
};

INSTANTIATE_TEST_SUITE_P(By, ShardsTest,
                         testing::Values(ShardBy::kAuto, ShardBy::kTable, ShardBy::kRows));

TEST_P(ShardsTest, LookupsWritesAndExportsAreThoseOfOneServer) {
  ASSERT_NO_FATAL_FAILURE(LoadBoth(GetParam()));
  const Client stranger = Client::Connect(Addresses()).value();
  ExpectSameLookups(stranger, 400, 1e-6);

  std::vector<int64_t> keys = {Dice::KeyOf(3), Dice::KeyOf(40), Dice::KeyOf(41), Dice::KeyOf(40)};
  for (const auto& [table, ids] : {std::pair("keyed", keys), {"big", {99, 0, 34, 0}}}) {
    const UpsertRequest upsert = {
        .model = "m", .table = table, .ids = Owned(ids), .rows = dice_.Floats({4, 4})};
    EXPECT_EQ(list_.StartUpsert(upsert).Get().value().new_keys,
              one_.Upsert(upsert).value().new_keys);
  }
  for (int i = 0; i < 40 && !HasFailure(); ++i) {
    SCOPED_TRACE(i);
    LookupRequest lookup = dice_.Lookup(/*trainable=*/true);
    lookup.on_bad_id = OnBadId::kSkip;
    lookup.keep_ids = true;
    const LookupResult pooled = one_.Lookup(lookup).value();
    UpdateRequest update = {.model = "m",
                            .kept_ids = pooled.kept_ids,
                            .grads = dice_.Floats(pooled.out.shape()),
                            .optimizer = static_cast<Optimizer>(i % 2),
                            .lr = 0.25,
                            .eps = 0.1,
                            .token = NewWriteToken()};
    const WriteResult want = one_.Update(update).value();
    update.kept_ids = list_.Lookup(lookup).value().kept_ids;
    const WriteResult got = list_.Update(update).value();
    EXPECT_EQ(got.skipped_ids, want.skipped_ids);
    EXPECT_EQ(got.unknown_ids, want.unknown_ids);
    SW_EXPECT_OK(list_.Update(update));  // Its token makes this do nothing.
  }
  ExpectSameLookups(stranger, 100, 1e-4);

  const std::string path = folder_.PathOf("m.safetensors");
  SW_ASSERT_OK(list_.ExportModel("m", path));
  const ModelStatus described = list_.DescribeModel("m").value();
  const ModelStatus reloaded = one_.LoadTables("m", path).value();
  for (const TableSpec& table : reloaded.tables)
    EXPECT_THAT(described.tables, testing::Contains(table));
  ExpectSameLookups(stranger, 100, 1e-4);
  SW_ASSERT_OK(list_.LoadTables("m", path, {.shard_by = ShardBy::kRows}));
  ExpectSameLookups(list_, 50, 1e-4);
}

TEST_F(ShardsTest, BadRequestsFailAsOnOneServerAndChangeNothing) {
  ASSERT_NO_FATAL_FAILURE(LoadBoth(ShardBy::kRows));
  using Ints = std::vector<int64_t>;
  const LookupRequest good = {.model = "m",
                              .features = {"big", "odd"},
                              .ids = Owned(Ints{0, 99, 6}),
                              .lengths = Owned(Ints{2, 1})};
  const float small[] = {0};
  const std::function<void(LookupRequest&)> spoilers[] = {
      [](auto& r) { r.model = "other"; },
      [](auto& r) { r.features = {}; },
      [](auto& r) { r.features[1] = "other"; },
      [](auto& r) { r.pooling.resize(3); },
      [](auto& r) { r.pooling = {Pooling::kNone}; },
      [](auto& r) { r.pooling = {Pooling::kSum, Pooling::kNone}; },
      [](auto& r) { r.pooling = {Pooling::kCount}; },
      [](auto& r) { r.once = {2}; },
      [](auto& r) { r.once = {0, 0}; },
      [](auto& r) { r.ids = {}; },
      [&](auto& r) { r.ids = dice_.Floats({3}); },
      [](auto& r) { r.ids = Owned(Ints{0, 1, 2}, {3, 1}); },
      [&](auto& r) { r.weights = Tensor::Borrow(small); },
      [&](auto& r) { r.weights = Tensor::Borrow(small, {3}); },
      [](auto& r) { r.lengths = Owned(Ints{4, -1}); },
      [](auto& r) { r.lengths = Owned(Ints{1, 1}); },
      [](auto& r) { r.lengths = Owned(Ints{1, 1, 1}); },
      [](auto& r) { r.offsets = r.lengths; },
      [](auto& r) { r.lengths = {}, r.offsets = Owned(Ints{}); },
      [](auto& r) { r.lengths = {}, r.offsets = Owned(Ints{0, 4, 3}); },
      [](auto& r) { r.out_dtype = DType::kInt32; },
      [&](auto& r) { r.out = dice_.Floats({1, 8}); },
      [](auto& r) { r.model_version = 99; }};
  for (const auto& spoil : spoilers) {
    LookupRequest request = good;
    spoil(request);
    const absl::Status want = one_.Lookup(request).status();
    ASSERT_FALSE(want.ok());
    EXPECT_EQ(list_.Lookup(request).status().code(), want.code()) << want;
  }
  LookupRequest misspelt = good;
  misspelt.features[0] = "bgi";
  EXPECT_EQ(list_.Lookup(misspelt).status(), one_.Lookup(misspelt).status());
  const UpsertRequest upsert = {
      .model = "m", .table = "big", .ids = Owned(Ints{0, 100}), .rows = dice_.Floats({2, 4})};
  EXPECT_EQ(list_.Upsert(upsert).status().message(), one_.Upsert(upsert).status().message());
  EXPECT_THAT(list_
                  .Update({.model = "m",
                           .features = good.features,
                           .ids = good.ids,
                           .lengths = good.lengths,
                           .pooling = {Pooling::kSum, Pooling::kMax},
                           .grads = dice_.Floats({1, 7}),
                           .lr = 1})
                  .status(),
              StatusIs(StatusCode::kInvalidArgument, HasSubstr("max")));
  EXPECT_EQ(list_.DescribeModel("m").value().writes, 0);

  std::vector<std::string> addresses = Addresses();
  std::swap(addresses[0], addresses[2]);
  EXPECT_THAT(Client::Connect(addresses)->Lookup(good).status(),
              StatusIs(StatusCode::kFailedPrecondition, HasSubstr("holds shard 2 of 3")));
  addresses = Addresses();
  addresses.pop_back();
  EXPECT_THAT(Client::Connect(addresses)->Lookup(good).status(),
              StatusIs(StatusCode::kFailedPrecondition, HasSubstr("holds shard 0 of 3")));
}

TEST_F(ShardsTest, KeyedRowsLargerThanAPieceReachTheirShards) {
  constexpr int64_t kRows = 300'000;
  std::vector<int64_t> keys(kRows);
  std::vector<float> rows(3 * kRows);
  std::iota(keys.begin(), keys.end(), -5);
  std::iota(rows.begin(), rows.end(), 0);
  std::pair<size_t, size_t> progress;
  SW_ASSERT_OK(
      list_.PutTables("m", {{"t", Owned(rows, {kRows, 3}), Owned(keys)}},
                      {.progress = [&](size_t sent, size_t total) { progress = {sent, total}; }}));
  EXPECT_THAT(progress, testing::Pair(20 * kRows, 20 * kRows));
  for (const Client& member : list_.members()) {
    EXPECT_NEAR(member.DescribeModel("m").value().tables.at(0).rows, kRows / 3.0, kRows / 100.0);
  }
  EXPECT_TRUE(Values(list_.Lookup({.model = "m",
                                   .features = {"t"},
                                   .ids = Owned(keys),
                                   .lengths = Owned(std::vector{kRows}),
                                   .pooling = {Pooling::kNone}})) == rows);
}

TEST_F(ShardsTest, NoReplyMixesLoads) {
  SW_ASSERT_OK(PutLevel(list_, 0));
  const Client reader = Client::Connect(Addresses()).value();
  std::atomic<float> seen = 0;
  const std::jthread traffic([&](const std::stop_token& stop) {
    while (!stop.stop_requested() && !HasFailure()) {
      const std::vector<float> values = Values(reader.Lookup(Level()));
      EXPECT_THAT(values, Each(values[0]));
      seen = values[0];
    }
  });
  for (int load = 1; load <= 20; ++load) SW_ASSERT_OK(PutLevel(list_, static_cast<float>(load)));
  EXPECT_TRUE(Eventually([&] { return seen == 20; }));
  const ModelStatus back = list_.RollBackModel("level").value();
  EXPECT_EQ(list_.RollBackModel("level", back.version).value().version, back.version);
  EXPECT_TRUE(Eventually([&] { return seen == 19; }));
}

TEST_F(ShardsTest, ALookupMayNameThePreviousVersionAsOnOneServer) {
  for (const Client& client : {one_, list_}) {
    SCOPED_TRACE(client.address());
    LookupRequest pinned = Level();
    pinned.model_version = PutLevel(client, 1).value().version;
    EXPECT_FALSE(client.Lookup(pinned).value().superseded);

    SW_ASSERT_OK(PutLevel(client, 2));
    const absl::StatusOr<LookupResult> old = client.Lookup(pinned);
    ASSERT_THAT(Values(old), Each(1));
    EXPECT_EQ(old->model_version, pinned.model_version);
    EXPECT_TRUE(old->superseded);
    const auto is_gone = StatusIs(StatusCode::kFailedPrecondition, HasSubstr("version gone"));
    EXPECT_THAT(client
                    .Upsert({.model = "level",
                             .table = "t",
                             .ids = Owned(std::vector{0}),
                             .rows = dice_.Floats({1, 1}),
                             .model_version = pinned.model_version})
                    .status(),
                is_gone);

    SW_ASSERT_OK(PutLevel(client, 3));
    EXPECT_THAT(client.Lookup(pinned).status(), is_gone);
  }
}

TEST_F(ShardsTest, AClientFollowsAModelThatChangesItsForm) {
  const Client reader = Client::Connect(Addresses()).value();
  SW_ASSERT_OK(PutLevel(list_, 1));
  EXPECT_THAT(Values(reader.Lookup(Level())), Each(1));
  const std::vector<Table> longer = {{"t", Owned(std::vector<float>(9, 2), {9, 1})}};
  SW_ASSERT_OK(list_.PutTables("level", longer, {.shard_by = ShardBy::kTable}));
  EXPECT_THAT(Values(reader.Lookup(Level({8}))), Each(2));
  SW_ASSERT_OK(list_.PutTables("level", longer, {.shard_by = ShardBy::kReplicate}));
  SW_ASSERT_OK(reader.Upsert({.model = "level",
                              .table = "t",
                              .ids = Owned(std::vector{0}),
                              .rows = Owned(std::vector{3.0F}, {1, 1})}));
  for (const Client& member : list_.members())
    EXPECT_THAT(Values(member.Lookup(Level({0}))), Each(3));
  SW_ASSERT_OK(PutLevel(list_, 4));
  EXPECT_THAT(Values(reader.Lookup(Level())), Each(4));
  SW_ASSERT_OK(list_.UnloadModel("level"));
  EXPECT_THAT(reader.Lookup(Level()).status(), StatusIs(StatusCode::kNotFound));
}

TEST_F(ShardsTest, AWriteIsNotSkippedByTheRowsOfAnOldLoad) {
  const Client writer = Client::Connect(Addresses()).value();
  SW_ASSERT_OK(PutLevel(writer, 1));
  SW_ASSERT_OK(list_.PutTables("level", {{"t", Owned(std::vector<float>(9, 2), {9, 1})}}));
  const LookupRequest bags = Level({8});
  UpdateRequest update = {.model = "level",
                          .features = bags.features,
                          .ids = bags.ids,
                          .lengths = bags.lengths,
                          .on_bad_id = OnBadId::kSkip,
                          .grads = Owned(std::vector{-1.0F}, {1, 1}),
                          .optimizer = Optimizer::kSgd,
                          .lr = 1};
  EXPECT_EQ(writer.Update(update).value().skipped_ids, 0);
  EXPECT_THAT(Values(list_.Lookup(bags)), ElementsAre(3));

  update.ids = Owned(std::vector{9});
  EXPECT_EQ(writer.Update(update).value().skipped_ids, 1);
  SW_ASSERT_OK(list_.UnloadModel("level"));
  EXPECT_THAT(writer.Update(update).status(), StatusIs(StatusCode::kNotFound));
}

TEST_F(ShardsTest, ALoadThatFailsPartWayIsTakenBack) {
  const auto fail_on_last_shard = [&] {
    const auto read = [](size_t, size_t offset, std::span<std::byte> into) {
      std::ranges::fill(into, std::byte{0});
      return offset < 4 * sizeof(float) ? absl::OkStatus() : absl::DataLossError("bad disk");
    };
    EXPECT_THAT(list_.StreamTables("level", {{.name = "t", .rows = 6, .dim = 1}}, read).status(),
                StatusIs(StatusCode::kDataLoss, HasSubstr("shard 2 of 3")));
  };
  fail_on_last_shard();
  EXPECT_THAT(list_.DescribeModel("level").status(), StatusIs(StatusCode::kNotFound));
  const ModelStatus first = PutLevel(list_, 1).value();
  fail_on_last_shard();
  EXPECT_EQ(list_.members()[0].DescribeModel("level").value().version, first.version);

  // As a loader leaves it that dies after the first shard.
  Shard orphan = *first.shard;
  ++orphan.load;
  SW_ASSERT_OK(
      list_.members()[0].PutTables("level", {{"t", dice_.Floats({2, 1})}}, {.shard = orphan}));
  EXPECT_THAT(Values(Client::Connect(Addresses())->Lookup(Level())), Each(1));
  EXPECT_EQ(PutLevel(list_, 2).value().previous_version, first.version);
  EXPECT_THAT(PutLevel(list_, 3, {.drop_previous = true}).status(),
              StatusIs(StatusCode::kInvalidArgument));
}

TEST_F(ShardsTest, ARollbackUndoesWhatADeadLoaderLeft) {
  const ModelStatus first = PutLevel(list_, 1).value();
  Shard orphan = *first.shard;
  ++orphan.load;
  SW_ASSERT_OK(
      list_.members()[0].PutTables("level", {{"t", dice_.Floats({2, 1})}}, {.shard = orphan}));
  const UpsertRequest upsert = {.model = "level",
                                .table = "t",
                                .ids = Owned(std::vector{0}),
                                .rows = Owned(std::vector{3.0F}, {1, 1})};
  EXPECT_THAT(list_.Upsert(upsert).status(),
              StatusIs(StatusCode::kFailedPrecondition, HasSubstr("roll it back")));

  SW_ASSERT_OK(list_.RollBackModel("level"));
  EXPECT_EQ(list_.members()[0].DescribeModel("level").value().version, first.version);
  SW_ASSERT_OK(list_.Upsert(upsert));
  EXPECT_THAT(Values(list_.Lookup(Level())), ElementsAre(3, 1, 1));
}

TEST_F(ShardsTest, ADeadShardIsNamedAndReturnsWithItsData) {
  SW_ASSERT_OK(PutLevel(list_, 1));
  shards_[1].Kill();
  const auto names_it = StatusIs(StatusCode::kUnavailable,
                                 HasSubstr("shard 1 of 3 (" + shards_[1].unix_address() + ")"));
  EXPECT_THAT(list_.Lookup(Level()).status(), names_it);
  EXPECT_THAT(Client::Connect(Addresses())->Lookup(Level()).status(), names_it);
  EXPECT_THAT(PutLevel(list_, 2).status(), names_it);
  EXPECT_THAT(Values(list_.Lookup(Level({0, 5}))), Each(1));

  const LookupRequest bags = Level();
  UpdateRequest update = {.model = "level",
                          .features = bags.features,
                          .ids = bags.ids,
                          .lengths = bags.lengths,
                          .grads = Owned(std::vector<float>(3, -1), {3, 1}),
                          .optimizer = Optimizer::kSgd,
                          .lr = 1};
  const absl::Status failure = list_.Update(update).status();
  EXPECT_THAT(failure, names_it);
  shards_[1].Start();
  EXPECT_THAT(Values(list_.Lookup(Level())), ElementsAre(2, 1, 2));
  update.token = TokenToRetry(failure);
  EXPECT_FALSE(list_.Update(update).value().repeated);
  EXPECT_TRUE(list_.Update(update).value().repeated);
  EXPECT_THAT(Values(list_.Lookup(Level())), Each(2));

  shards_[2].Kill();
  shards_[2].Start();
  // The shards are now asked what they hold, over gRPC, which is slower to reconnect than a lane.
  for (int shard = 0; shard < 3; ++shard) {
    ASSERT_TRUE(Eventually([&] { return list_.members()[shard].GetStatus().ok(); }));
  }
  EXPECT_THAT(list_.Lookup(Level()).status(),
              StatusIs(StatusCode::kFailedPrecondition,
                       AllOf(HasSubstr("shard 2 of 3"), HasSubstr("--data-dir"))));
}

}  // namespace
}  // namespace sidewarp
