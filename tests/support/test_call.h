// A call on TestServices, without a transport.
#ifndef SIDEWARP_TESTS_SUPPORT_TEST_CALL_H_
#define SIDEWARP_TESTS_SUPPORT_TEST_CALL_H_

#include <atomic>
#include <deque>

#include "gtest/gtest.h"
#include "server/transport/pending_call.h"
#include "tests/support/test_services.h"

namespace sidewarp::testing {

// Under way from its construction. Await it before dropping it.
class TestCall final : public server::PendingCall {
 public:
  TestCall(const TestServices& services, const v1::CallRequest& request, bool stay = false)
      : PendingCall(services.get()) {
    Admit(request, {.buffers = services.get().buffers});
    if (!stay) {
      Submit();
    } else if (SubmitAndStay()) {
      ++finishes_;
    }
  }

  const v1::CallResponse& Await() {
    if (response_.kind_case() != v1::CallResponse::KIND_NOT_SET) return response_;
    EXPECT_TRUE(Eventually([this] { return finishes_ > 0; }));
    Reply(response_);
    return response_;
  }
  absl::StatusCode code() { return static_cast<absl::StatusCode>(Await().error().code()); }
  int finishes() const { return finishes_; }

 private:
  void OnFinished() override { ++finishes_; }

  std::atomic<int> finishes_ = 0;
  v1::CallResponse response_;
};

// Stalls the first GPU with its pipeline full, so that later calls queue.
inline void Occupy(TestServices& services, std::deque<TestCall>& calls) {
  services.gpu().SetStalled(true);
  for (int i = 0; i < 2; ++i) {
    calls.emplace_back(services, OneBagLookup({0}));
    ASSERT_TRUE(Eventually([&] { return services.executor().queued() == 0; }));
  }
}

}  // namespace sidewarp::testing

#endif  // SIDEWARP_TESTS_SUPPORT_TEST_CALL_H_
