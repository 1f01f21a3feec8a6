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

// Starts a lookup with a callback, which hands its status on.
std::future<absl::Status> CallBack(const Client& client, int a, const CallOptions& options = {}) {
  std::promise<absl::Status> promise;
  std::future<absl::Status> future = promise.get_future();
  client.StartLookup(
      PairLookup(a, 1), options,
      [promise = std::move(promise), a](const absl::StatusOr<LookupResult>& result) mutable {
        promise.set_value(CheckPair(result, a, 1));
      });
  return future;
}

TEST_P(AnyTransportTest, AttentionMatchesTheReference) {
  for (const DType dtype : {DType::kFloat32, DType::kFloat16, DType::kBFloat16}) {
    for (const Layout layout : {Layout::kBshd, Layout::kBhsd}) {
      const AttentionRequest request = {.q = *Tensor::Allocate(dtype, {2, 6, 6, 16}),
                                        .k = *client_.Allocate(dtype, {2, 3, 3, 16}),
                                        .v = *Tensor::Allocate(dtype, {2, 3, 3, 8}),
                                        .layout = layout,
                                        .causal = true,
                                        .return_timing = true};
      reference::FillRandomly(request.q, 1);
      reference::FillRandomly(request.k, 2);
      reference::FillRandomly(request.v, 3);
      const auto result = client_.Attention(request);
      SW_ASSERT_OK(result);
      ASSERT_THAT(result->out.shape(), ElementsAre(2, 6, 6, 8));
      for (int row = 0; row < 2 * 6 * 6; ++row) {
        SW_ASSERT_OK(reference::CheckRow(result->out, row, reference::AttentionRow(request, row)));
      }
      EXPECT_EQ(result->timing.value().requests_in_launch, 1);
    }
  }
}

// One query and three keys whose scores are 0 and whose values are 1, 2 and 6.
TEST_P(AnyTransportTest, EveryAttentionOptionReachesTheServer) {
  const float zeros[] = {0, 0, 0};
  const float ones[] = {1, 1, 1};
  const float values[] = {1, 2, 6};
  const float ln2[] = {std::log(2.0F)};
  const bool keep[] = {true, false, true};
  const int32_t q_bounds[] = {0, 1, 1};
  const int32_t k_bounds[] = {0, 2, 3};
  const uint8_t float8_ones[] = {0x38, 0x38, 0x38};
  const auto expect = [&](float out, float lse, const std::function<void(AttentionRequest&)>& set) {
    AttentionRequest request = {.q = Tensor::Borrow(std::span(ones, 1), {1, 1, 1, 1}),
                                .k = Tensor::Borrow(zeros, {1, 3, 1, 1}),
                                .v = Tensor::Borrow(values, {1, 3, 1, 1}),
                                .return_lse = true};
    set(request);
    const auto result = client_.Attention(request);
    SW_ASSERT_OK(result);
    EXPECT_THAT(result->out.ToFloats(), ElementsAre(FloatNear(out, 1e-4)));
    EXPECT_THAT(result->lse.ToFloats(), ElementsAre(FloatNear(lse, 1e-4))) << out;
  };
  const float ln3 = std::log(3.0F);
  expect(3, ln3, [](auto&) {});
  expect(1, 0, [](auto& r) { r.causal = true, r.q_offset = 0; });
  expect(4, ln2[0], [](auto& r) { r.window.left = 1; });
  expect(1.5, ln2[0], [](auto& r) { r.window.right = 1, r.q_offset = 0; });
  expect(3, ln3 + 2, [&](auto& r) { r.k = Tensor::Borrow(ones, {1, 3, 1, 1}), r.scale = 2; });
  expect(3, ln3 + std::tanh(1.0F),
         [&](auto& r) { r.k = Tensor::Borrow(ones, {1, 3, 1, 1}), r.softcap = 1; });
  expect(3.5, ln2[0], [&](auto& r) { r.mask = Tensor::Borrow(keep, DType::kBool, {1, 1, 1, 3}); });
  expect(7.25 / 1.75, std::log(1.75F), [&](auto& r) { r.alibi_slopes = Tensor::Borrow(ln2); });
  expect(1.8, std::log(5.0F), [&](auto& r) { r.sinks = Tensor::Borrow(ln2); });
  expect(1.5, ln2[0], [&](auto& r) {
    for (Tensor* tensor : {&r.q, &r.k, &r.v}) {
      *tensor = *tensor->View(DType::kFloat32, {tensor->shape()[1], 1, 1});
    }
    r.cu_seqlens_q = Tensor::Borrow(q_bounds);
    r.cu_seqlens_k = Tensor::Borrow(k_bounds);
  });
  // 1.007 is nearer to the next bfloat16 than to 1.
  expect(1, ln3 + 6, [&](auto& r) {
    r.k = r.v = Tensor::Borrow(float8_ones, DType::kFloat8E4M3, {1, 3, 1, 1});
    r.q = *r.k.View(DType::kFloat8E4M3, {1, 1, 1, 1});
    r.q_descale = 2, r.k_descale = 3, r.v_descale = 1.007;
    r.round_mode = RoundMode::kTowardZero;
  });
}

TEST_P(AnyTransportTest, EveryLookupOptionReachesTheServer) {
  const int64_t ids[] = {1, 3, 99, 2, -1, 6};
  const int64_t offsets[] = {0, 3, 6};
  const float weights[] = {2, 1, 1, 1, 1, 0.5};
  const auto result = client_.Lookup({.model = "shop",
                                      .features = {"narrow", "narrow"},
                                      .ids = Tensor::Borrow(ids),
                                      .offsets = Tensor::Borrow(offsets),
                                      .weights = Tensor::Borrow(weights),
                                      .pooling = {Pooling::kSum, Pooling::kMean},
                                      .padding_id = -1,
                                      .on_bad_id = OnBadId::kSkip,
                                      .out_dtype = DType::kFloat16,
                                      .return_timing = true});
  SW_ASSERT_OK(result);
  EXPECT_EQ(result->out.dtype(), DType::kFloat16);
  EXPECT_THAT(result->out.ToFloats(), ElementsAre(5, -5, 2.5, -2.5));
  EXPECT_EQ(result->skipped_ids, 1);
  EXPECT_GT(result->model_version, 0);
  EXPECT_GT(result->timing.value().total.count(), 0);
}

TEST_P(AnyTransportTest, AFeatureWithANewlineStaysOneName) {
  LookupRequest request = PairLookup(2, 3);
  request.features = {"narrow\nnarrow"};
  EXPECT_THAT(client_.Lookup(request).status(),
              StatusIs(StatusCode::kNotFound, HasSubstr(R"(features[0] is "narrow\nnarrow")")));
}

TEST_P(AnyTransportTest, ALookupGetsTheRoomThatItsResultNeeds) {
  // The first is larger than a blind guess, and than what a lane starts with.
  for (const int batch : {3000, 0, 100}) {
    const std::vector<int32_t> ones(batch, 1);
    const auto result = client_.Lookup({.model = "shop",
                                        .features = {"wide"},
                                        .ids = Tensor::Borrow(ones),
                                        .lengths = Tensor::Borrow(ones)});
    SW_ASSERT_OK(result);
    EXPECT_THAT(result->out.shape(), ElementsAre(batch, ServerProcess::kWideDim));
    EXPECT_EQ(std::ranges::count(result->out.values<float>(), 10), batch * ServerProcess::kWideDim);
  }
}

TEST_P(AnyTransportTest, WritesIntoTheCallersTensor) {
  std::vector<float> out(2);
  LookupRequest request = PairLookup(2, 3);
  request.out = Tensor::Borrow(out, {1, 2});
  SW_ASSERT_OK(client_.Lookup(request));
  EXPECT_THAT(out, ElementsAre(5, -5));

  request.out = Tensor::Borrow(std::span(out).first(1), {1, 1});
  EXPECT_THAT(client_.Lookup(request).status(),
              StatusIs(StatusCode::kInvalidArgument, HasSubstr("it must be float32 [1, 2]")));
  request.out = Tensor::Borrow(std::as_const(out), {1, 2});
  EXPECT_THAT(client_.Lookup(request).status().message(), HasSubstr("out borrows const memory"));
}

TEST_P(AnyTransportTest, BadCallsFailAloneAndSayWhy) {
  EXPECT_THAT(client_.Lookup(PairLookup(1, 88)).status(),
              StatusIs(StatusCode::kInvalidArgument, HasSubstr("88")));
  LookupRequest request = PairLookup(1, 2);
  request.model = "nothing";
  EXPECT_THAT(client_.Lookup(request).status(), StatusIs(StatusCode::kNotFound));
  const int32_t ids[] = {1, 2};
  request.ids = Tensor::Borrow(ids, {3});
  EXPECT_THAT(client_.Lookup(request).status().message(),
              HasSubstr("ids is int32 [3], which does not match the 8 bytes"));
  EXPECT_THAT(client_.Attention({}).status(),
              StatusIs(StatusCode::kInvalidArgument, HasSubstr("q")));
  SW_EXPECT_OK(CheckPair(client_.Lookup(PairLookup(1, 2)), 1, 2));
}

TEST_P(AnyTransportTest, PingsCarryPayloads) {
  for (const uint32_t size : {0, 5000, 500'000}) {
    const auto result = client_.Ping({.request_bytes = size, .reply_bytes = size});
    SW_ASSERT_OK(result);
    EXPECT_EQ(result->reply_bytes, size);
  }
}

TEST_P(AnyTransportTest, LargeTensorsArriveWhole) {
  for (const int mebibytes : {1, 3, 37}) {
    AttentionRequest request = EchoAttention(mebibytes, mebibytes);
    SW_EXPECT_OK(CheckEcho(client_.Attention(request), request));
    const Tensor owner = request.v;
    request.v = Tensor::Borrow(owner.values<float>(), owner.shape());
    SW_EXPECT_OK(CheckEcho(client_.StartAttention(request).Get(), request));
    request = EchoAttention(mebibytes, 0, &client_);
    SW_EXPECT_OK(CheckEcho(client_.Attention(request), request));
  }
}

TEST_P(AnyTransportTest, ManyFuturesCanBeAwaitedInAnyOrder) {
  constexpr int kCalls = 700;  // More than the rings of a lane hold.
  std::vector<Future<LookupResult>> futures;
  futures.reserve(kCalls);
  for (int i = 0; i < kCalls; ++i) futures.push_back(client_.StartLookup(PairLookup(i % 8, i % 7)));
  for (int i = kCalls - 1; i >= 0; --i) SW_ASSERT_OK(CheckPair(futures[i].Get(), i % 8, i % 7));
  EXPECT_THAT(futures[0].Get().status(), StatusIs(StatusCode::kFailedPrecondition));
}

TEST_P(AnyTransportTest, ACallbackCanStartTheNextCallAfterTheClientIsGone) {
  std::promise<absl::Status> end;
  std::future<absl::Status> ended = end.get_future();
  GetParam().connect(server_).StartLookup(
      PairLookup(1, 2), {},
      [&end, second = GetParam().connect(server_)](const absl::StatusOr<LookupResult>& first) {
        SW_EXPECT_OK(CheckPair(first, 1, 2));
        second.StartLookup(PairLookup(3, 4), {},
                           [end = std::move(end)](const absl::StatusOr<LookupResult>& r) mutable {
                             end.set_value(CheckPair(r, 3, 4));
                           });
      });
  SW_EXPECT_OK(ended.get());
}

TEST_P(AnyTransportTest, ThreadsShareAClientAndInterruptTheirOwnCallsOnly) {
  std::vector<std::jthread> threads;
  threads.reserve(12);
  for (int thread = 0; thread < 12; ++thread) {
    threads.emplace_back([&, a = thread % 8, thread] {
      for (int i = 0; i < 40; ++i) {
        SW_ASSERT_OK(CheckPair(client_.Lookup(PairLookup(a, i % 8)), a, i % 8));
        std::stop_source stop;
        const CallOptions hurried = {.timeout = std::chrono::microseconds(20 * i * thread),
                                     .stop = stop.get_token()};
        Future<LookupResult> future = client_.StartLookup(PairLookup(a, 2), hurried);
        std::future<absl::Status> called_back = CallBack(client_, a, hurried);
        std::future<absl::Status> patient = CallBack(client_, a);
        if (i % 2 == 0) stop.request_stop();
        for (const absl::Status& status : {CheckPair(future.Get(), a, 2), called_back.get()}) {
          ASSERT_TRUE(status.ok() || absl::IsCancelled(status) || absl::IsDeadlineExceeded(status))
              << status;
        }
        SW_ASSERT_OK(patient.get());
      }
    });
  }
}

TEST_P(AnyTransportTest, TimeoutsNeedNoHelpFromTheServer) {
  server_.Freeze();
  const CallOptions options = {.timeout = milliseconds(30)};
  const auto timed_out = StatusIs(StatusCode::kDeadlineExceeded);
  EXPECT_THAT(client_.Lookup(PairLookup(1, 2), options).status(), timed_out);
  EXPECT_THAT(client_.StartLookup(PairLookup(1, 2), options).Get().status(), timed_out);
  EXPECT_THAT(CallBack(client_, 1, options).get(), timed_out);
  EXPECT_THAT(client_.Attention(EchoAttention(1, 0), options).status(), timed_out);
  EXPECT_THAT(client_.Attention(EchoAttention(16, 0), options).status(), timed_out);
  server_.Thaw();
  SW_EXPECT_OK(CheckPair(client_.Lookup(PairLookup(4, 5)), 4, 5));
}

TEST_P(AnyTransportTest, AnAnswerThatCameInTimeCanBeFetchedLate) {
  const std::vector<int32_t> ones(100, 1);
  const CallOptions options = {.timeout = milliseconds(1000)};
  // The width of the first is not known yet, so it takes a second attempt.
  Future<LookupResult> lookup = client_.StartLookup({.model = "shop",
                                                     .features = {"wide"},
                                                     .ids = Tensor::Borrow(ones),
                                                     .lengths = Tensor::Borrow(ones)},
                                                    options);
  std::this_thread::sleep_for(milliseconds(100));
  Future<PingResult> ping = client_.StartPing({}, options);
  std::this_thread::sleep_for(*options.timeout);
  SW_EXPECT_OK(ping.Get());
  SW_EXPECT_OK(lookup.Get());
}

TEST_P(AnyTransportTest, CancellingNeedsNoHelpFromTheServer) {
  server_.Freeze();
  const auto cancelled = StatusIs(StatusCode::kCancelled);
  Future<LookupResult> future = client_.StartLookup(PairLookup(1, 2));
  EXPECT_FALSE(future.WaitFor(milliseconds(0)));
  EXPECT_FALSE(future.WaitFor(milliseconds(10)));
  future.Cancel();
  EXPECT_THAT(future.Get().status(), cancelled);
  {
    const Future<LookupResult> dropped = client_.StartLookup(PairLookup(1, 2));
  }

  std::stop_source stop;
  const CallOptions options = {.stop = stop.get_token()};
  std::future<absl::Status> called_back = CallBack(client_, 1, options);
  auto blocked = std::async([&] { return client_.Lookup(PairLookup(1, 2), options).status(); });
  EXPECT_EQ(blocked.wait_for(milliseconds(20)), std::future_status::timeout);
  stop.request_stop();
  EXPECT_THAT(blocked.get(), cancelled);
  EXPECT_THAT(called_back.get(), cancelled);
  EXPECT_THAT(client_.Ping({}, options).status(), cancelled);
  server_.Thaw();
  SW_EXPECT_OK(CheckPair(client_.Lookup(PairLookup(4, 5)), 4, 5));
}

TEST_P(AnyTransportTest, NoticesADeadServerAndReconnects) {
  const AttentionRequest from_before = EchoAttention(1, 0, &client_);
  server_.Freeze();
  Future<LookupResult> future = client_.StartLookup(PairLookup(1, 2));
  std::future<absl::Status> called_back = CallBack(client_, 1);
  auto blocked = std::async([&] { return client_.Lookup(PairLookup(1, 2)).status(); });
  server_.Kill();
  const auto unavailable = StatusIs(StatusCode::kUnavailable);
  EXPECT_THAT(future.Get().status(), unavailable);
  EXPECT_THAT(called_back.get(), unavailable);
  EXPECT_THAT(blocked.get(), unavailable);
  EXPECT_THAT(client_.Ping().status(), unavailable);

  server_.Start();
  ASSERT_TRUE(Eventually([&] { return client_.Ping().ok(); }));
  SW_EXPECT_OK(CheckEcho(client_.Attention(from_before), from_before));
}

}  // namespace
}  // namespace sidewarp
