// The rules of KV caches that the model test does not reach: overlap, limits and bad requests.

#include <algorithm>
#include <chrono>
#include <cmath>
#include <deque>
#include <functional>
#include <limits>
#include <numeric>
#include <random>
#include <thread>

#include "gmock/gmock.h"
#include "sidewarp/narrow_float.h"
#include "tests/server/kv/kv_requests.h"
#include "tests/support/status_matchers.h"
#include "tests/support/test_call.h"

namespace sidewarp::testing {
namespace {

using absl::StatusCode;
using ::testing::ElementsAre;
using ::testing::FloatEq;
using ::testing::HasSubstr;
using ::testing::IsNan;
using ::testing::StartsWith;

// With these, a page holds 64 tokens.
constexpr int kHeads = 2;
constexpr int kWidth = 256;
constexpr size_t kTokenFloats = size_t{kHeads} * kWidth;

v1::KvCacheSpec WideSpec() { return SpecOf(2, kHeads, kWidth, v1::DATA_TYPE_FLOAT32); }

v1::AttentionRequest& OptionsOf(v1::CallRequest& request) {
  return *request.mutable_attend_kv_cache()->mutable_attention();
}

// Every number of token i is values[i].
void SetTokens(v1::Tensor& tensor, const std::vector<float>& values) {
  std::vector<float> numbers;
  for (const float value : values) numbers.insert(numbers.end(), kTokenFloats, value);
  SetTensor(tensor, DType::kFloat32, {std::ssize(values), kHeads, kWidth},
            std::as_bytes(std::span(numbers)));
}

std::vector<float> TokensOf(const v1::Tensor& tensor) {
  const std::vector<float> numbers = FloatsOf(tensor);
  std::vector<float> values;
  for (size_t i = 0; i < numbers.size(); i += kTokenFloats) values.push_back(numbers[i]);
  return values;
}

// Queries are 0, so each gives the mean of the values that it sees.
v1::CallRequest MeanRequest(const std::vector<StepOf>& steps, const std::vector<float>& values,
                            int layer = 0) {
  v1::CallRequest request = AttendRequest(layer, steps);
  std::vector<float> queries;
  for (const StepOf& step : steps) queries.resize(queries.size() + step.queries);
  if (!queries.empty()) SetTokens(*OptionsOf(request).mutable_q(), queries);
  if (!values.empty()) {
    SetTokens(*OptionsOf(request).mutable_k(), values);
    SetTokens(*OptionsOf(request).mutable_v(), values);
  }
  return request;
}

v1::CallRequest Decode(std::string_view id, int64_t length, float value, int layer = 0) {
  return MeanRequest({{id, length, 1, 1}}, {value}, layer);
}

// Token i is i.
v1::CallRequest Import(std::string_view id, int64_t length, int64_t tokens) {
  std::vector<float> values(tokens);
  std::iota(values.begin(), values.end(), length);
  return MeanRequest({{id, length, 0, tokens}}, values);
}

std::vector<float> Means(const v1::CallResponse& response) {
  return TokensOf(response.attend_kv_cache().attention().out());
}

class KvCacheTest : public KvFixture {
 protected:
  std::vector<float> Values(std::string_view id) {
    return TokensOf(Must(ExportRequest(id)).export_kv_cache().v());
  }
};

TEST_F(KvCacheTest, ARetryNeverAppendsTwice) {
  const std::string id = Create(WideSpec());
  Must(Decode(id, 0, 2));
  EXPECT_THAT(Means(Must(Decode(id, 1, 4))), ElementsAre(3));
  EXPECT_THAT(Try(Decode(id, 1, 4)),
              StatusIs(StatusCode::kFailedPrecondition, HasSubstr("layer 0 has 2 tokens")));
  EXPECT_THAT(Describe(id).lengths(), ElementsAre(2, 0));
  EXPECT_THAT(Means(Must(MeanRequest({{id, 2, 1, 0}}, {}))), ElementsAre(3));
}

TEST_F(KvCacheTest, AnAppendOverlapsWithNothingOnItsLayer) {
  const std::string id = Create(WideSpec());
  services_.gpu().SetStalled(true);
  TestCall append(services_, Decode(id, 0, 2));
  for (const v1::CallRequest& request :
       {Decode(id, 0, 2), MeanRequest({{id, 0, 1, 0}}, {}), ExportRequest(id), ForkRequest(id),
        TruncateRequest(id, 0)}) {
    EXPECT_THAT(Try(request), StatusIs(StatusCode::kAborted, HasSubstr("appending to layer 0")));
  }
  EXPECT_THAT(Describe(id).lengths(), ElementsAre(0, 0));
  TestCall other_layer(services_, Decode(id, 0, 5, 1));
  services_.gpu().SetStalled(false);
  EXPECT_THAT(Means(append.Await()), ElementsAre(2));
  EXPECT_THAT(Means(other_layer.Await()), ElementsAre(5));
}

TEST_F(KvCacheTest, ReadersOverlapWithEachOtherOnly) {
  const std::string id = Create(WideSpec());
  Must(Decode(id, 0, 2));
  services_.gpu().SetStalled(true);
  TestCall query(services_, MeanRequest({{id, 1, 1, 0}}, {}));
  TestCall exported(services_, ExportRequest(id));
  const std::string fork = Fork(id);
  for (const v1::CallRequest& request : {Decode(id, 1, 2), TruncateRequest(id, 0)}) {
    EXPECT_THAT(Try(request), StatusIs(StatusCode::kAborted, HasSubstr("reading layer 0")));
  }
  TestCall on_fork(services_, Decode(fork, 1, 6));
  services_.gpu().SetStalled(false);
  EXPECT_THAT(Means(query.Await()), ElementsAre(2));
  EXPECT_THAT(TokensOf(exported.Await().export_kv_cache().k()), ElementsAre(2));
  EXPECT_THAT(Means(on_fork.Await()), ElementsAre(4));
}

TEST_F(KvCacheTest, ForksStepInOneLaunchAndACancelledOneIsAsItWas) {
  const std::string parent = Create(WideSpec());
  Must(Decode(parent, 0, 2));
  const std::string first = Fork(parent), second = Fork(parent);
  std::deque<TestCall> blockers;
  Occupy(services_, blockers);
  const int64_t launches = services_.executor().launches();
  TestCall on_parent(services_, Decode(parent, 1, 4));
  TestCall cancelled(services_, Decode(first, 1, 6));
  TestCall on_second(services_, Decode(second, 1, 8));
  EXPECT_EQ(used_pages(), 4);
  cancelled.Cancel();
  services_.gpu().SetStalled(false);
  for (TestCall& call : blockers) call.Await();
  EXPECT_THAT(Means(on_parent.Await()), ElementsAre(3));
  EXPECT_EQ(cancelled.code(), StatusCode::kCancelled);
  EXPECT_THAT(Means(on_second.Await()), ElementsAre(5));
  EXPECT_EQ(services_.executor().launches(), launches + std::ssize(blockers) + 1);
  EXPECT_EQ(used_pages(), 3);
  EXPECT_THAT(Values(first), ElementsAre(2));
}

// In the next two a short call comes first, which makes the engine cut up the long ones.
TEST_F(KvCacheTest, APrefillInSlicesCopiesItsSharedPageOnce) {
  const std::string parent = Create(WideSpec());
  Must(Import(parent, 0, 1));
  const std::string id = Fork(parent);
  constexpr int64_t kTokens = 600;
  v1::CallRequest request = Import(id, 1, kTokens);
  request.mutable_attend_kv_cache()->mutable_steps(0)->set_queries(kTokens);
  SetTokens(*OptionsOf(request).mutable_q(), std::vector<float>(kTokens));
  const std::vector<float> out = FloatsOf(Must(request).attend_kv_cache().attention().out());
  const std::vector<float> values = FloatsOf(Must(ExportRequest(id)).export_kv_cache().v());
  ASSERT_EQ(out.size(), kTokens * kTokenFloats);
  for (size_t i = 0; i < out.size(); ++i) {
    const size_t position = i / kTokenFloats + 1;
    ASSERT_EQ(2 * out[i], position) << i;
    ASSERT_EQ(values[i + kTokenFloats], position) << i;
  }
  EXPECT_THAT(Values(parent), ElementsAre(0));
}

TEST_F(KvCacheTest, Float8GoesInAndOutInSlicesUnchanged) {
  Must(OneBagLookup({0}));
  constexpr int64_t kManyHeads = 1024;
  const v1::KvCacheSpec spec = SpecOf(1, kManyHeads, 1, v1::DATA_TYPE_FLOAT8_E4M3);
  const std::string first = Create(spec), second = Create(spec);
  std::vector<std::byte> bytes(200 * kManyHeads);
  std::ranges::generate(
      bytes, [random = std::mt19937()]() mutable { return static_cast<std::byte>(random()); });
  v1::CallRequest request = AttendRequest(0, {{first, 0, 0, 70}, {second, 0, 0, 130}});
  SetTensor(*OptionsOf(request).mutable_k(), DType::kFloat8E4M3, {200, kManyHeads, 1}, bytes);
  std::ranges::reverse(bytes);
  SetTensor(*OptionsOf(request).mutable_v(), DType::kFloat8E4M3, {200, kManyHeads, 1}, bytes);
  Must(request);
  absl::Cord keys, values;
  for (const std::string& id : {first, second}) {
    const v1::CallResponse response = Must(ExportRequest(id));
    keys.Append(response.export_kv_cache().k().data());
    values.Append(response.export_kv_cache().v().data());
  }
  EXPECT_TRUE(keys == OptionsOf(request).k().data());
  EXPECT_TRUE(values == OptionsOf(request).v().data());
}

TEST_F(KvCacheTest, PagesOutliveTheirCacheUntilTheDeviceIsDone) {
  const std::string closed = Create(WideSpec()), expired = Create(WideSpec());
  services_.gpu().SetStalled(true);
  TestCall call(services_, MeanRequest({{closed, 0, 1, 1}, {expired, 0, 1, 1}}, {7, 9}));
  Must(CloseRequest(closed));
  services_.AdvanceLeases(std::chrono::minutes(1));
  EXPECT_EQ(services_.kv_usage().caches, 0);
  EXPECT_EQ(used_pages(), 2);
  services_.gpu().SetStalled(false);
  EXPECT_THAT(Means(call.Await()), ElementsAre(7, 9));
  EXPECT_EQ(used_pages(), 0);
}

TEST_F(KvCacheTest, ADeviceThatFailsLeavesTheLengthAsItWas) {
  const std::string id = Create(WideSpec());
  services_.gpu().Break();
  EXPECT_EQ(Try(Decode(id, 0, 1)).code(), StatusCode::kUnavailable);
  EXPECT_THAT(Describe(id).lengths(), ElementsAre(0, 0));
  EXPECT_EQ(Try(CreateRequest(WideSpec(), "gpu0")).code(), StatusCode::kUnavailable);
  EXPECT_EQ(Must(CreateRequest(WideSpec())).create_kv_cache().cache().device(), "gpu1");
}

TEST_F(KvCacheTest, RenewalKeepsACacheAndEveryCallSaysWhenOneIsLost) {
  const std::string kept = Create(WideSpec()), lost = Create(WideSpec());
  v1::CallRequest renew;
  renew.mutable_renew_kv_caches()->add_ids(kept);
  services_.AdvanceLeases(std::chrono::seconds(59));
  EXPECT_THAT(Must(renew).renew_kv_caches().lost(), ElementsAre());
  services_.AdvanceLeases(std::chrono::seconds(59));
  renew.mutable_renew_kv_caches()->add_ids(lost);
  EXPECT_THAT(Must(renew).renew_kv_caches().lost(), ElementsAre(1));
  for (const v1::CallRequest& request :
       {Decode(lost, 0, 1), MeanRequest({{kept, 0, 0, 1}, {lost}}, {1}), ExportRequest(lost),
        ForkRequest(lost), TruncateRequest(lost, 0), DescribeRequest(lost), CloseRequest(lost)}) {
    EXPECT_THAT(Try(request), StatusIs(StatusCode::kNotFound, StartsWith("cache lost")));
  }
  EXPECT_THAT(Describe(kept).lengths(), ElementsAre(0, 0));
}

TEST_F(KvCacheTest, AWindowFreesPagesAndRefusesWhatNeedsThem) {
  v1::KvCacheSpec spec = WideSpec();
  spec.set_window(10);
  const std::string id = Create(spec);
  Must(Import(id, 0, 140));
  EXPECT_EQ(used_pages(), 3);
  EXPECT_THAT(Means(Must(Decode(id, 140, 140))), ElementsAre(135));
  EXPECT_EQ(used_pages(), 1);
  EXPECT_THAT(Describe(id).first_tokens(), ElementsAre(128, 0));

  v1::CallRequest wider = Decode(id, 141, 141);
  OptionsOf(wider).set_window_left(14);
  v1::CallRequest early = ExportRequest(id);
  early.mutable_export_kv_cache()->set_start(127);
  for (const v1::CallRequest& request : {wider, early, TruncateRequest(id, 137)}) {
    EXPECT_THAT(Try(request), StatusIs(StatusCode::kOutOfRange, HasSubstr("freed")));
  }
  OptionsOf(wider).set_window_left(13);
  EXPECT_THAT(Means(Must(wider)), ElementsAre(134.5));
  Must(TruncateRequest(id, 138));
  Must(TruncateRequest(id, 0));
  EXPECT_THAT(Means(Must(Decode(id, 0, 3))), ElementsAre(3));
}

TEST_F(KvCacheTest, AReusedPageShowsNothingOfItsLastCache) {
  const std::string old = Create(WideSpec());
  Must(MeanRequest({{old, 0, 0, 64}}, std::vector(64, std::numeric_limits<float>::quiet_NaN())));
  Must(CloseRequest(old));
  const std::string id = Create(WideSpec());
  v1::CallRequest request = Decode(id, 0, 5);
  OptionsOf(request).set_causal(false);
  OptionsOf(request).set_q_offset(30);
  EXPECT_THAT(Means(Must(request)), ElementsAre(5));
  v1::CallRequest beyond = ExportRequest(id);
  beyond.mutable_export_kv_cache()->set_end(2);
  EXPECT_EQ(Try(beyond).code(), StatusCode::kOutOfRange);
}

TEST_F(KvCacheTest, AMaskCoversTheWholeCacheAndTheLseCountsWhatItKeeps) {
  const std::string id = Create(WideSpec());
  Must(Import(id, 0, 3));
  v1::CallRequest request = Decode(id, 3, 9);
  const std::array<bool, 4> keep = {false, true, false, true};
  SetTensor(*OptionsOf(request).mutable_mask(), DType::kBool, {4}, std::as_bytes(std::span(keep)));
  OptionsOf(request).set_return_lse(true);
  const v1::CallResponse response = Must(request);
  EXPECT_THAT(Means(response), ElementsAre(5));
  EXPECT_THAT(FloatsOf(response.attend_kv_cache().attention().lse()),
              ElementsAre(FloatEq(std::log(2.0F)), FloatEq(std::log(2.0F))));
}

TEST_F(KvCacheTest, Float8IsScaledRoundedToEvenAndSaturated) {
  v1::KvCacheSpec spec = SpecOf(1, 1, 8, v1::DATA_TYPE_FLOAT8_E4M3);
  spec.set_v_scale(2);
  const std::string id = Create(spec);
  const float infinity = std::numeric_limits<float>::infinity();
  const std::vector<std::byte> token = EncodeFloats(
      {{34, 38, 1000, -infinity, 0x1p-9, 0x3p-9, 0x1.fp-6, std::nanf("")}}, DType::kBFloat16);
  v1::CallRequest request = AttendRequest(0, {{id, 0, 0, 1}});
  SetTensor(*OptionsOf(request).mutable_k(), DType::kBFloat16, {1, 1, 8}, token);
  SetTensor(*OptionsOf(request).mutable_v(), DType::kBFloat16, {1, 1, 8}, token);
  Must(request);
  EXPECT_THAT(FloatsOf(Must(ExportRequest(id)).export_kv_cache().v()),
              ElementsAre(16, 20, 448, -448, 0, 0x1p-8, 0x1p-6, IsNan()));
}

TEST_F(KvCacheTest, NewCachesSpreadOverTheDevicesUnlessAskedToJoinAnother) {
  const std::string first = Create(WideSpec());
  const v1::KvCacheInfo second = Must(CreateRequest(WideSpec())).create_kv_cache().cache();
  EXPECT_EQ(second.device(), "gpu1");
  EXPECT_THAT(Try(MeanRequest({{first}, {second.id()}}, {})),
              StatusIs(StatusCode::kInvalidArgument, HasSubstr("share a device")));
  v1::CallRequest beside = CreateRequest(WideSpec());
  beside.mutable_create_kv_cache()->set_beside(second.id());
  EXPECT_EQ(Must(beside).create_kv_cache().cache().device(), "gpu1");
  EXPECT_EQ(Try(CreateRequest(WideSpec(), "gpu2")).code(), StatusCode::kNotFound);
}

TEST_F(KvCacheTest, CachesLayersAndSharedPagesAreLimited) {
  const auto full = StatusIs(StatusCode::kResourceExhausted);
  const std::string deep = Create(SpecOf(kMaxLayers / 2 + 1, 1, 1, v1::DATA_TYPE_FLOAT16));
  EXPECT_THAT(Try(ForkRequest(deep)), full);

  const std::string id = Create(WideSpec());
  constexpr int64_t kPages = 25;
  Must(Import(id, 0, kPages * 64));
  for (size_t caches = 1; caches < kMaxPageHolds / kPages; ++caches) Fork(id);
  EXPECT_THAT(Try(ForkRequest(id)), full);

  while (services_.kv_usage().caches < kMaxCaches) Create(WideSpec());
  EXPECT_THAT(Try(CreateRequest(WideSpec())), full);
  Must(CloseRequest(deep));
  Create(WideSpec());
}

TEST_F(KvCacheTest, ABadSpecIsRefusedByName) {
  using Spec = v1::KvCacheSpec;
  const std::vector<std::pair<std::string, std::function<void(Spec&)>>> faults = {
      {"layers is 0", [](Spec& spec) { spec.set_layers(0); }},
      {"kv_heads is 1025", [](Spec& spec) { spec.set_kv_heads(1025); }},
      {"head_dim is 257", [](Spec& spec) { spec.set_head_dim(257); }},
      {"value_dim is 0", [](Spec& spec) { spec.set_value_dim(0); }},
      {"window is -1", [](Spec& spec) { spec.set_window(-1); }},
      {"lease_millis is 0", [](Spec& spec) { spec.set_lease_millis(0); }},
      {"has type int32", [](Spec& spec) { spec.set_dtype(v1::DATA_TYPE_INT32); }},
      {"k_scale is given for float32", [](Spec& spec) { spec.set_k_scale(2); }},
      {"v_scale is 0", [](Spec& spec) {
         spec.set_dtype(v1::DATA_TYPE_FLOAT8_E4M3);
         spec.set_v_scale(0);
       }}};
  for (const auto& [message, spoil] : faults) {
    Spec spec = WideSpec();
    spoil(spec);
    EXPECT_THAT(Try(CreateRequest(spec)),
                StatusIs(StatusCode::kInvalidArgument, HasSubstr(message)));
  }
}

TEST_F(KvCacheTest, ABadStepIsRefusedByNameAndChangesNoCache) {
  v1::KvCacheSpec with_window = WideSpec();
  with_window.set_window(5);
  const std::string a = Create(WideSpec()), b = Create(WideSpec()), windowed = Create(with_window);
  const std::string narrow = Create(SpecOf(2, 1, 4, v1::DATA_TYPE_FLOAT32));
  using Attend = v1::AttendKvCacheRequest;
  const auto second = [](Attend& attend) { return attend.mutable_steps(1); };
  const std::vector<std::pair<std::string, std::function<void(Attend&)>>> faults = {
      {"steps is empty", [](Attend& r) { r.clear_steps(); }},
      {"layer is 2", [](Attend& r) { r.set_layer(2); }},
      {"steps[1]: id has 3 bytes", [&](Attend& r) { second(r)->set_id("abc"); }},
      {"steps[1].id is also", [&](Attend& r) { second(r)->set_id(a); }},
      {"1 heads of dims 4", [&](Attend& r) { second(r)->set_id(narrow); }},
      {"a window of 5", [&](Attend& r) { second(r)->set_id(windowed); }},
      {"queries is -1", [&](Attend& r) { second(r)->set_queries(-1); }},
      {"k has shape [2, 2, 256]", [&](Attend& r) { second(r)->set_new_tokens(2); }},
      {"q is missing", [](Attend& r) { r.mutable_attention()->clear_q(); }},
      {"v is missing", [](Attend& r) { r.mutable_attention()->clear_v(); }},
      {"k has type int32",
       [](Attend& r) { r.mutable_attention()->mutable_k()->set_dtype(v1::DATA_TYPE_INT32); }},
      {"k_descale is set", [](Attend& r) { r.mutable_attention()->set_k_descale(1); }},
      {"softcap is -1", [](Attend& r) { r.mutable_attention()->set_softcap(-1); }},
      {"mask is given with 2 steps",
       [](Attend& r) { *r.mutable_attention()->mutable_mask() = r.attention().q(); }}};
  for (const auto& [message, spoil] : faults) {
    v1::CallRequest request = MeanRequest({{a, 0, 1, 1}, {b, 0, 1, 1}}, {1, 2});
    spoil(*request.mutable_attend_kv_cache());
    EXPECT_THAT(Try(request), StatusIs(StatusCode::kInvalidArgument, HasSubstr(message)));
  }
  EXPECT_EQ(used_pages(), 0);
  EXPECT_THAT(Means(Must(MeanRequest({{a, 0, 1, 1}, {b, 0, 1, 1}}, {1, 2}))), ElementsAre(1, 2));
}

TEST_F(KvCacheTest, ThreadsThatForkOneParentNeverSeeEachOther) {
  const std::string parent = Create(WideSpec());
  Must(Import(parent, 0, 63));
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (int thread = 0; thread < 4; ++thread) {
    threads.emplace_back([&, value = static_cast<float>(thread)] {
      for (int round = 0; round < 20; ++round) {
        const std::string id = Fork(parent);
        constexpr float kParentSum = 62 * 63 / 2.0;
        for (int step = 1; step <= 2; ++step) {
          const auto appended = static_cast<float>(step);
          EXPECT_THAT(Means(Must(Decode(id, 62 + step, value))),
                      ElementsAre(FloatEq((kParentSum + appended * value) / (63 + appended))));
        }
        Must(CloseRequest(id));
      }
    });
  }
  threads.clear();
  EXPECT_EQ(used_pages(), 1);
}

}  // namespace
}  // namespace sidewarp::testing
