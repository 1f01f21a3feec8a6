// Jobs that are longer than a batch may be, on an executor and a fake GPU.

#include <atomic>
#include <functional>
#include <string>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/support/test_services.h"

namespace sidewarp::server {
namespace {

using sidewarp::testing::Eventually;
using sidewarp::testing::TestServices;
using ::testing::ElementsAre;

class LongJobTest : public ::testing::Test, protected Caller {
 protected:
  // It is estimated at half a millisecond a piece, and its launches only note themselves.
  class NotingJob final : public Job {
   public:
    NotingJob(LongJobTest& test, int64_t pieces) : test_(test), pieces_(pieces) {}

    absl::Status Launch(std::span<const std::unique_ptr<Job>>, const kernels::PlanMemory& plan,
                        kernels::Stream& stream) const override {
      return LaunchPieces(0, pieces_, plan, stream);
    }
    int64_t CountPieces() const override { return pieces_; }
    absl::Status LaunchPieces(int64_t begin, int64_t end, const kernels::PlanMemory&,
                              kernels::Stream&) const override {
      test_.launches_.push_back(pieces_ == 1 ? "short" : absl::StrCat(begin, "-", end));
      if (pieces_ > 1 && begin == 0) test_.during_first_slice_();
      return absl::OkStatus();
    }

   private:
    LongJobTest& test_;
    const int64_t pieces_;
  };

  void Submit(int64_t pieces) {
    auto job = std::make_unique<NotingJob>(*this, pieces);
    job->op = "attention";
    job->work.flops = 5e-4 * static_cast<double>(pieces) * services_.gpu().info().flops_per_second;
    job->workspace.AddOutput(1, {});
    job->caller = this;
    job->completion = [this](std::unique_ptr<Job> finished) {
      last_status_ = finished->status;
      --unfinished_;
    };
    ++unfinished_;
    services_.executor().Submit(std::move(job));
  }

  void Run(int64_t pieces) {
    Submit(pieces);
    ASSERT_TRUE(Eventually([this] { return unfinished_ == 0; }));
  }

  bool cancelled() const override { return cancelled_; }

  // The executor's thread has these while a job is unfinished.
  std::vector<std::string> launches_;
  std::function<void()> during_first_slice_ = [] {};
  absl::Status last_status_;
  bool cancelled_ = false;

  std::atomic<int> unfinished_ = 0;
  TestServices services_{1,
                         {.batch = {.max_cost = std::chrono::milliseconds(2)},
                          .slice_after_short = std::chrono::hours(1)}};
};

TEST_F(LongJobTest, ItTakesOneLaunchOnADeviceWithoutShortCalls) {
  Run(7);
  EXPECT_THAT(launches_, ElementsAre("0-7"));
}

TEST_F(LongJobTest, AShortCallGetsBetweenItsSlices) {
  Run(1);
  during_first_slice_ = [this] { Submit(1); };
  Run(7);
  EXPECT_THAT(launches_, ElementsAre("short", "0-2", "short", "2-4", "4-6", "6-7"));
  EXPECT_TRUE(last_status_.ok());
}

TEST_F(LongJobTest, ItStopsAfterTheSliceInWhichItIsCancelled) {
  Run(1);
  during_first_slice_ = [this] { cancelled_ = true; };
  Run(7);
  EXPECT_THAT(launches_, ElementsAre("short", "0-2"));
  EXPECT_EQ(last_status_.code(), absl::StatusCode::kCancelled);
  EXPECT_EQ(services_.executor().load().count(), 0);
}

TEST_F(LongJobTest, ItFailsWithItsDevice) {
  during_first_slice_ = [this] { services_.gpu().Break(); };
  Run(7);
  EXPECT_EQ(last_status_.code(), absl::StatusCode::kUnavailable);
}

}  // namespace
}  // namespace sidewarp::server
