// Calls on their whole way through ops, executor and a fake GPU.

#include "server/transport/pending_call.h"

#include <cstring>
#include <deque>
#include <random>
#include <thread>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/support/test_call.h"
#include "tests/support/test_services.h"

namespace sidewarp::server {
namespace {

using absl::StatusCode;
using sidewarp::testing::Eventually;
using sidewarp::testing::Occupy;
using sidewarp::testing::OneBagLookup;
using sidewarp::testing::TestServices;
using ::testing::AnyOf;
using ::testing::Each;
using ::testing::HasSubstr;

using Call = sidewarp::testing::TestCall;

std::vector<float> Floats(const v1::Tensor& tensor) {
  const std::string bytes(tensor.data());
  std::vector<float> values(bytes.size() / sizeof(float));
  std::memcpy(values.data(), bytes.data(), bytes.size());
  return values;
}

// Each sequence has one token, so its output is its v, which counts up from 0.
v1::CallRequest OneTokenAttention(int sequences) {
  std::vector<float> values(sequences);
  for (int i = 0; i < sequences; ++i) values[i] = static_cast<float>(i);
  v1::CallRequest request;
  v1::AttentionRequest& attention = *request.mutable_attention();
  attention.set_return_timing(true);
  for (v1::Tensor* tensor : {attention.mutable_q(), attention.mutable_k(), attention.mutable_v()}) {
    tensor->set_dtype(v1::DATA_TYPE_FLOAT32);
    for (const int extent : {sequences, 1, 1, 1}) tensor->add_shape(extent);
    tensor->set_data(std::string_view(reinterpret_cast<char*>(values.data()), values.size() * 4));
  }
  return request;
}

TEST(PendingCallTest, WhatArrivesDuringALaunchSharesTheNextAndABadIdFailsAlone) {
  TestServices services;
  std::deque<Call> blockers, calls;
  Occupy(services, blockers);
  for (int id = 0; id < 10; ++id)
    calls.emplace_back(services, OneBagLookup({1, id == 4 ? -7 : id}));
  services.gpu().SetStalled(false);
  for (int id = 0; id < 10; ++id) {
    if (id == 4) {
      EXPECT_THAT(calls[id].Await().error().message(), HasSubstr("ids[1] is -7"));
    } else {
      EXPECT_EQ(Floats(calls[id].Await().lookup().out()),
                std::vector<float>(TestServices::kDim, 1 + id));
    }
  }
  EXPECT_EQ(services.executor().launches(), 3);
}

TEST(PendingCallTest, ALargeCallIsCopiedOnceEachWayAndASmallOneNotAtAll) {
  TestServices services;
  const int before = services.gpu().copies();
  EXPECT_EQ(Call(services, OneTokenAttention(10)).Await().attention().timing().copy_nanos(), 0);
  EXPECT_EQ(services.gpu().copies(), before);

  const v1::CallRequest request = OneTokenAttention(9999);
  Call large(services, request);
  EXPECT_EQ(Floats(large.Await().attention().out()), Floats(request.attention().v()));
  EXPECT_GT(large.Await().attention().timing().copy_nanos(), 0);
  EXPECT_EQ(services.gpu().copies(), before + 2);
}

TEST(PendingCallTest, AttentionGoesToTheLeastLoadedDevice) {
  TestServices services(2);
  std::deque<Call> blockers;
  Occupy(services, blockers);
  EXPECT_EQ(Call(services, OneTokenAttention(1)).Await().attention().timing().device(), "gpu1");
  services.gpu().SetStalled(false);
  for (Call& call : blockers) EXPECT_EQ(call.code(), StatusCode::kOk);
  EXPECT_EQ(Call(services, OneTokenAttention(1)).Await().attention().timing().device(), "gpu0");
}

TEST(PendingCallTest, AFullServerRefusesAtOnceAndRecovers) {
  TestServices services;
  const v1::CallRequest request = OneTokenAttention(TestServices::kCallBytes / 16 * 2 / 3);
  {
    services.gpu().SetStalled(true);
    Call first(services, request);
    Call second(services, request);
    EXPECT_EQ(second.finishes(), 1);
    EXPECT_EQ(second.code(), StatusCode::kResourceExhausted);
    services.gpu().SetStalled(false);
    EXPECT_EQ(first.code(), StatusCode::kOk);
  }
  EXPECT_EQ(services.call_bytes_in_use(), 0);
  EXPECT_EQ(Call(services, request).code(), StatusCode::kOk);
}

TEST(PendingCallTest, ALookupKeepsItsModelWhenThatIsUnloaded) {
  TestServices services;
  std::deque<Call> calls;
  Occupy(services, calls);
  calls.emplace_back(services, OneBagLookup({2, 3}));
  ASSERT_TRUE(services.get().models.Remove("m").ok());
  services.gpu().SetStalled(false);
  EXPECT_THAT(Floats(calls.back().Await().lookup().out()), Each(5));
  for (Call& call : calls) call.Await();
  EXPECT_EQ(services.get().pool.members()[0].table_budget->used(), 0);
}

TEST(PendingCallTest, ABrokenDeviceFailsItsCallsAndTheOthersCarryOn) {
  TestServices services(2);
  std::deque<Call> calls;
  Occupy(services, calls);
  calls.emplace_back(services, OneBagLookup({1}));
  services.gpu().Break();
  for (Call& call : calls)
    EXPECT_THAT(call.Await().error().message(), HasSubstr("gpu0 has failed"));
  EXPECT_EQ(Call(services, OneBagLookup({1})).code(), StatusCode::kUnavailable);
  EXPECT_EQ(Call(services, OneTokenAttention(1)).Await().attention().timing().device(), "gpu1");
  EXPECT_TRUE(Eventually([&] { return services.failures() == 1; }));
  EXPECT_EQ(services.call_bytes_in_use(), 0);
}

TEST(PendingCallTest, TheExecutorTakesOverWhatAGuestLeavesUnfinished) {
  TestServices services;
  services.gpu().SetStalled(true);
  Call call(services, OneBagLookup({2, 3}), /*stay=*/true);
  EXPECT_EQ(call.finishes(), 0);
  services.gpu().SetStalled(false);
  EXPECT_THAT(Floats(call.Await().lookup().out()), Each(5));
}

TEST(PendingCallTest, AFailureThatAGuestMeetsFailsTheDevice) {
  TestServices services;
  services.gpu().Break();
  EXPECT_EQ(Call(services, OneBagLookup({1}), /*stay=*/true).code(), StatusCode::kUnavailable);
  EXPECT_TRUE(Eventually([&] { return services.failures() == 1; }));
}

TEST(PendingCallTest, CancelsAndDeadlinesAtAnyMomentLeaveExactlyOneCompletion) {
  TestServices services;
  const auto client = [&](unsigned seed) {
    std::mt19937 random(seed);
    std::deque<Call> calls;
    for (int i = 0; i < 1000; ++i) {
      v1::CallRequest request = OneBagLookup({i % TestServices::kRows});
      request.set_timeout_nanos(random() % 2 == 0 ? 0 : random() % 100'000);
      calls.emplace_back(services, request, /*stay=*/random() % 2 == 0);
      if (random() % 3 == 0) calls[i - random() % std::min(i + 1, 4)].Cancel();
    }
    for (int i = 0; i < 1000; ++i) {
      EXPECT_THAT(calls[i].code(),
                  AnyOf(StatusCode::kOk, StatusCode::kCancelled, StatusCode::kDeadlineExceeded));
      if (calls[i].code() != StatusCode::kOk) continue;
      EXPECT_THAT(Floats(calls[i].Await().lookup().out()), Each(i % TestServices::kRows));
    }
    for (const Call& call : calls) EXPECT_EQ(call.finishes(), 1);
  };
  {
    const std::jthread a(client, 1), b(client, 2), c(client, 3);
  }
  EXPECT_EQ(services.call_bytes_in_use(), 0);
  EXPECT_EQ(services.executor().load().count(), 0);
}

}  // namespace
}  // namespace sidewarp::server
