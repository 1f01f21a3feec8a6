// KV caches, on every transport.
#include <chrono>
#include <cmath>
#include <future>
#include <thread>
#include <vector>

#include "client/cli/reference.h"
#include "tests/client/calls.h"

namespace sidewarp {
namespace {

using ::absl::StatusCode;
using ::std::chrono::milliseconds;
using ::testing::ElementsAre;
using ::testing::FloatNear;
using ::testing::HasSubstr;

Tensor Floats(const std::vector<float>& values, Shape shape = {}) {
  if (shape.empty()) shape = {std::ssize(values), 1, 1};
  return *Tensor::FromFloats(values, DType::kFloat32, shape);
}

KvCache TinyCache(const Client& client, KvCacheSpec spec = {.layers = 2}) {
  spec.kv_heads = spec.head_dim = 1;
  spec.dtype = DType::kFloat32;
  return client.CreateKvCache(spec).value();
}

// All scores are 0, so a query gives the mean of the values that it sees.
KvRequest Appending(const std::vector<float>& values, int layer = 0) {
  const Tensor zeros = Floats(std::vector<float>(values.size()));
  return {.layer = layer, .q = zeros, .k = zeros, .v = Floats(values)};
}

std::vector<float> OutOf(const absl::StatusOr<AttentionResult>& result) {
  SW_EXPECT_OK(result);
  return result.ok() ? result->out.ToFloats() : std::vector<float>();
}

std::vector<float> ValuesOf(const KvCache& cache, int layer = 0) {
  return cache.Export({.layer = layer}).value().v.ToFloats();
}

auto Near(float value) { return FloatNear(value, 1e-5); }

// Whether just `count` pages are free for a new cache, in a pool of 4.
bool HasFreePages(const Client& client, int count) {
  const KvCache cache = TinyCache(client, {.layers = 5});
  int taken = 0;
  while (cache.Attend(Appending({1}, taken)).ok()) ++taken;
  SW_EXPECT_OK(cache.Close());
  return taken == count;
}

TEST_P(AnyTransportTest, APromptAndItsDecodeStepsMatchTheReference) {
  constexpr DType kType = DType::kBFloat16;
  const AttentionRequest whole = {.q = *Tensor::Allocate(kType, {1, 9, 4, 16}),
                                  .k = *Tensor::Allocate(kType, {1, 9, 2, 16}),
                                  .v = *client_.Allocate(kType, {1, 9, 2, 8}),
                                  .causal = true};
  reference::FillRandomly(whole.q, 1);
  reference::FillRandomly(whole.k, 2);
  reference::FillRandomly(whole.v, 3);
  const KvCache cache =
      client_.CreateKvCache({.layers = 2, .kv_heads = 2, .head_dim = 16, .value_dim = 8}).value();
  int64_t start = 0;
  for (const int64_t count : {6, 1, 2}) {
    const auto part = [&](const Tensor& all) {
      return *all.View(kType, {count, all.shape()[2], all.shape()[3]},
                       start * all.bytes().size() / 9);
    };
    const auto result = cache.Attend({.layer = 1,
                                      .q = part(whole.q),
                                      .k = part(whole.k),
                                      .v = part(whole.v),
                                      .return_lse = true,
                                      .return_timing = true});
    SW_ASSERT_OK(result);
    EXPECT_THAT(result->lse.shape(), ElementsAre(4, count));
    EXPECT_EQ(result->timing.value().device, cache.spec().device);
    for (int row = 0; row < 4 * count; ++row) {
      SW_ASSERT_OK(
          reference::CheckRow(result->out, row, reference::AttentionRow(whole, 4 * start + row)));
    }
    start += count;
  }
  EXPECT_THAT(cache.lengths(), ElementsAre(0, 9));
  EXPECT_EQ(cache.Export({.layer = 1}).value().k.ToFloats(), whole.k.ToFloats());
}

TEST_P(AnyTransportTest, EveryStepOptionReachesTheServer) {
  const KvCache cache = TinyCache(client_);
  SW_ASSERT_OK(cache.Attend({.k = Floats({0, 0, 1}), .v = Floats({1, 2, 6})}));
  const Tensor zero = Floats({0});
  const float ln2 = std::log(2.0F);
  const bool keep[] = {true, true, false};
  const auto out = [&](const KvRequest& request) { return OutOf(cache.Attend(request)).at(0); };
  EXPECT_THAT(out({.q = zero}), Near(3));
  EXPECT_THAT(out({.q = zero, .q_offset = 0}), Near(1));
  EXPECT_THAT(out({.q = zero, .causal = false, .q_offset = 0}), Near(3));
  EXPECT_THAT(out({.q = zero, .window = {.left = 1}}), Near(4));
  EXPECT_THAT(out({.q = Floats({1}), .scale = ln2}), Near(3.75));
  EXPECT_THAT(out({.q = Floats({100}), .softcap = ln2}), Near(3.75));
  EXPECT_THAT(out({.q = zero, .mask = Tensor::Borrow(keep, DType::kBool, {3})}), Near(1.5));
  EXPECT_THAT(out({.q = zero, .alibi_slopes = Floats({ln2}, {1})}), Near(7.25 / 1.75));
  EXPECT_THAT(out({.q = zero, .sinks = Floats({0}, {1})}), Near(2.25));
  const KvRequest in_place = {.q = zero, .out = Floats({0}), .lse = Floats({0}, {1, 1})};
  SW_ASSERT_OK(cache.Attend(in_place));
  EXPECT_THAT(in_place.out.ToFloats(), ElementsAre(Near(3)));
  EXPECT_THAT(in_place.lse.ToFloats(), ElementsAre(Near(std::log(3.0F))));
}

TEST_P(AnyTransportTest, ForksTruncatesAndStepsManyCaches) {
  const KvCache parent = TinyCache(client_);
  SW_ASSERT_OK(parent.Attend(Appending({1, 2, 3})));
  const KvCache child = parent.Fork().value();
  SW_ASSERT_OK(child.Truncate(1));
  const KvStep steps[] = {{parent}, {child, 2, 2}};
  EXPECT_THAT(OutOf(client_.StartAttend(steps, Appending({6, 5, 9})).Get()),
              ElementsAre(Near(3), Near(3), Near(5)));
  EXPECT_THAT(ValuesOf(parent), ElementsAre(1, 2, 3, 6));
  EXPECT_THAT(ValuesOf(child), ElementsAre(1, 5, 9));

  std::promise<std::vector<float>> out;
  child.StartAttend(Appending({1}), {}, [&](const auto& result) { out.set_value(OutOf(result)); });
  EXPECT_THAT(out.get_future().get(), ElementsAre(Near(4)));

  const KvCache windowed = TinyCache(client_, {.window = 1});
  EXPECT_THAT(OutOf(windowed.Attend(Appending({1, 3, 7}))), ElementsAre(1, Near(2), Near(5)));
  EXPECT_EQ(windowed.Export({}).value().start, 2);
}

TEST_P(AnyTransportTest, LargeLayersAreImportedAndExported) {
  const KvCache cache = client_.CreateKvCache({.kv_heads = 8, .head_dim = 128}).value();
  const Tensor tokens = *Tensor::Allocate(DType::kBFloat16, {1100, 8, 128});
  reference::FillRandomly(tokens, 0);
  SW_ASSERT_OK(cache.Attend({.k = tokens, .v = tokens}));
  EXPECT_TRUE(cache.Export({}).value().v.ToFloats() == tokens.ToFloats());
}

TEST_P(AnyTransportTest, ABadStepChangesNothing) {
  const KvCache cache = TinyCache(client_);
  SW_ASSERT_OK(cache.Attend(Appending({1})));
  const auto invalid = [](const char* text) {
    return StatusIs(StatusCode::kInvalidArgument, HasSubstr(text));
  };
  EXPECT_THAT(cache.Attend(Appending({2}, 2)).status(), invalid("layer is 2"));
  EXPECT_THAT(cache.Attend({.k = Floats({2})}).status(), invalid("v"));
  const KvStep twice[] = {{cache}, {cache}};
  EXPECT_THAT(client_.Attend(twice, Appending({2, 2})).status(), invalid("twice"));
  // The server appends, and only then does this side see that `out` does not fit.
  KvRequest misfit = Appending({2});
  misfit.out = Floats({0}, {1});
  EXPECT_THAT(cache.Attend(misfit).status(), invalid("out is"));
  EXPECT_THAT(cache.Truncate(2), StatusIs(StatusCode::kOutOfRange, HasSubstr("length is 2")));
  EXPECT_THAT(cache.Export({.end = 2}).status(), StatusIs(StatusCode::kOutOfRange));
  EXPECT_THAT(client_.CreateKvCache({.kv_heads = 1}).status(), invalid("head_dim"));

  const KvCache fork = cache.Fork().value();
  EXPECT_THAT(OutOf(fork.Attend({.q = Floats({0})})), ElementsAre(1));
  EXPECT_THAT(OutOf(cache.Attend(Appending({5}))), ElementsAre(Near(3)));
  EXPECT_THAT(cache.lengths(), ElementsAre(2, 0));
}

TEST_P(AnyTransportTest, AStepThatWasGivenUpCanBeMadeAgain) {
  const KvCache cache = TinyCache(client_);
  SW_ASSERT_OK(cache.Attend(Appending({1}, 1)));
  server_.Freeze();
  Future<AttentionResult> cancelled = cache.StartAttend(Appending({7}));
  EXPECT_THAT(cache.Attend(Appending({8})).status(), StatusIs(StatusCode::kAborted));
  EXPECT_THAT(cache.Truncate(0), StatusIs(StatusCode::kAborted));
  cancelled.Cancel();
  EXPECT_THAT(cancelled.Get().status(), StatusIs(StatusCode::kCancelled));
  EXPECT_THAT(cache.Attend(Appending({9}), {.timeout = milliseconds(50)}).status(),
              StatusIs(StatusCode::kDeadlineExceeded));
  server_.Thaw();
  EXPECT_THAT(OutOf(cache.StartAttend(Appending({2})).Get()), ElementsAre(2));
  EXPECT_THAT(ValuesOf(cache), ElementsAre(2));
  EXPECT_THAT(ValuesOf(cache, 1), ElementsAre(1));
}

TEST_P(AnyTransportTest, CachesAreRenewedUntilTheyAreDropped) {
  ServerProcess server({"--kv-memory=1MiB"});
  const Client client = GetParam().connect(server);
  const KvCache kept = TinyCache(client, {.lease = milliseconds(1000)});
  SW_ASSERT_OK(kept.Attend(Appending({1})));
  {
    const KvCache dropped = TinyCache(client);
    SW_ASSERT_OK(dropped.Attend(Appending({1})));
    EXPECT_TRUE(HasFreePages(client, 2));
  }
  EXPECT_TRUE(Eventually([&] { return HasFreePages(client, 3); }));
  std::this_thread::sleep_for(milliseconds(1300));
  EXPECT_THAT(ValuesOf(kept), ElementsAre(1));

  server.Kill();
  server.Start();
  absl::Status status;
  EXPECT_TRUE(Eventually([&] {
    status = kept.Attend(Appending({2})).status();
    return !absl::IsUnavailable(status);
  }));
  EXPECT_THAT(status, StatusIs(StatusCode::kNotFound, HasSubstr("cache lost")));
  SW_EXPECT_OK(kept.Close());
}

}  // namespace
}  // namespace sidewarp
