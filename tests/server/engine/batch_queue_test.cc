#include "server/engine/batch_queue.h"

#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace sidewarp::server {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;
using namespace std::chrono_literals;  // NOLINT(google-build-using-namespace)

struct NumberedJob final : Job {
  absl::Status Launch(std::span<const std::unique_ptr<Job>>, const kernels::PlanMemory&,
                      kernels::Stream&) const override {
    return absl::UnimplementedError("a queue launches nothing");
  }
  int number = 0;
};

struct GatedBuffer final : Buffer {
  std::span<std::byte> bytes() const override { return {}; }
  bool Ready() override { return ready; }
  bool ready = false;
};

class BatchQueueTest : public ::testing::Test {
 protected:
  // Jobs are numbered from 0, and arrive a microsecond apart.
  std::unique_ptr<Job> MakeJob(uint32_t kernel_class = 0, Duration cost = 1us) {
    auto job = std::make_unique<NumberedJob>();
    job->number = next_number_++;
    job->kind.kernel_class = kernel_class;
    job->cost = cost;
    job->submitted = now_ += 1us;
    return job;
  }

  std::vector<int> Pop(BatchQueue& queue) {
    Jobs batch;
    queue.Pop(now_, batch, dropped_);
    std::vector<int> numbers;
    for (const auto& job : batch) numbers.push_back(static_cast<NumberedJob&>(*job).number);
    return numbers;
  }

  Time now_;
  Jobs dropped_;
  int next_number_ = 0;
};

TEST_F(BatchQueueTest, TheOldestJobLeadsAllOfItsKind) {
  BatchQueue queue({});
  for (const uint32_t kernel_class : {1, 2, 1, 2, 1}) queue.Push(MakeJob(kernel_class));
  EXPECT_THAT(Pop(queue), ElementsAre(0, 2, 4));
  queue.Push(MakeJob(1));
  EXPECT_THAT(Pop(queue), ElementsAre(1, 3));
  EXPECT_THAT(Pop(queue), ElementsAre(5));
  EXPECT_THAT(Pop(queue), IsEmpty());
  EXPECT_EQ(queue.NextDue(now_), kNever);
}

TEST_F(BatchQueueTest, CountAndCostBoundABatchButALargeJobStillRuns) {
  BatchQueue queue({.max_requests = 3, .max_cost = 10us});
  for (const Duration cost : {1us, 1us, 1us, 6us, 4us, 1us, 50us, 1us})
    queue.Push(MakeJob(0, cost));
  EXPECT_THAT(Pop(queue), ElementsAre(0, 1, 2));
  EXPECT_THAT(Pop(queue), ElementsAre(3, 4));
  EXPECT_THAT(Pop(queue), ElementsAre(5));
  EXPECT_THAT(Pop(queue), ElementsAre(6));
  EXPECT_THAT(Pop(queue), ElementsAre(7));
}

TEST_F(BatchQueueTest, PlanMemoryBoundsABatch) {
  BatchQueue queue({});
  for (int i = 0; i < 3; ++i) {
    std::unique_ptr<Job> job = MakeJob();
    job->plan_bytes = kernels::PlanMemory::kProblemBytes / 2;
    queue.Push(std::move(job));
  }
  EXPECT_THAT(Pop(queue), ElementsAre(0, 1));
}

TEST_F(BatchQueueTest, ADelayHoldsABatchUntilItIsFullOrDue) {
  BatchQueue queue({.max_requests = 2, .delay = 100us});
  queue.Push(MakeJob());
  EXPECT_THAT(Pop(queue), IsEmpty());
  EXPECT_EQ(queue.NextDue(now_), now_ + 100us);
  queue.Push(MakeJob());
  queue.Push(MakeJob());
  EXPECT_THAT(Pop(queue), ElementsAre(0, 1));
  EXPECT_THAT(Pop(queue), IsEmpty());
  now_ += 100us;
  EXPECT_THAT(Pop(queue), ElementsAre(2));
}

TEST_F(BatchQueueTest, CancelledAndLateJobsAreDroppedAlone) {
  BatchQueue queue({});
  const struct : Caller {
    bool cancelled() const override { return true; }
  } gone{};
  Jobs jobs;
  for (int i = 0; i < 4; ++i) jobs.push_back(MakeJob());
  jobs[0]->caller = &gone;
  jobs[2]->deadline = now_;
  for (auto& job : jobs) queue.Push(std::move(job));
  EXPECT_THAT(Pop(queue), ElementsAre(1, 3));
  ASSERT_EQ(dropped_.size(), 2);
  EXPECT_EQ(dropped_[0]->status.code(), absl::StatusCode::kCancelled);
  EXPECT_EQ(dropped_[1]->status.code(), absl::StatusCode::kDeadlineExceeded);
}

TEST_F(BatchQueueTest, AJobWhoseInputsAreNotReadyHoldsUpNoOther) {
  BatchQueue queue({});
  const auto buffer = std::make_shared<GatedBuffer>();
  std::unique_ptr<Job> gated = MakeJob();
  gated->workspace.AddInput(BufferRange{buffer});
  queue.Push(std::move(gated));
  queue.Push(MakeJob());
  EXPECT_THAT(Pop(queue), ElementsAre(1));
  EXPECT_LT(queue.NextDue(now_), now_ + 1ms);
  buffer->ready = true;
  EXPECT_THAT(Pop(queue), ElementsAre(0));
}

}  // namespace
}  // namespace sidewarp::server
