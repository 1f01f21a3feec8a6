// The host half of the GPU kernel, which needs no GPU.
#include "kernels/wave/lookup/planner.h"

#include <cstring>
#include <numeric>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "kernels/allocation.h"

namespace sidewarp::kernels::wave::lookup {
namespace {

using ::testing::HasSubstr;

// Launches nothing, and stands in for a stream in order to count what is copied.
class LookupPlannerTest : public ::testing::Test, private Stream {
 protected:
  // Bags of 20 ids.
  LookupProblem Problem(std::span<const LookupFeature> features, int64_t batch) {
    std::vector<int64_t>& offsets = offsets_.emplace_back(features.size() * batch + 1);
    for (int64_t bag = 0; bag < std::ssize(offsets); ++bag) offsets[bag] = 20 * bag;
    return {
        .features = features, .batch = batch, .host_offsets = offsets, .id_count = offsets.back()};
  }

  size_t BytesCopiedFor(const std::vector<LookupProblem>& problems) {
    std::vector<const LookupProblem*> pointers;
    pointers.reserve(problems.size());
    for (const LookupProblem& problem : problems) pointers.push_back(&problem);
    const Allocation plan = MapHostMemory(PlanMemory::kBytes).value();
    copied_ = 0;
    finish_ = FinishState::kUnknown;
    EXPECT_TRUE(kernel_->Launch(pointers, {plan.data(), plan.data(), &finish_}, *this).ok());
    return copied_;
  }

  static std::vector<LookupFeature> Features(size_t count) {
    return {count, {.table = {.row_count = 1000, .dim = 128, .format = RowFormat::kFloat16}}};
  }

  int variant_ = -1;
  Arguments arguments_{};
  FinishState finish_{};
  const std::unique_ptr<Counters> counters_ = std::make_unique<Counters>();
  const std::unique_ptr<LookupKernel> kernel_ =
      MakeKernel({.wave_size = 32,
                  .resident_blocks = 1000,
                  .counters = counters_.get(),
                  .launch = [this](int variant, const Arguments& arguments, int, Stream&) {
                    variant_ = variant;
                    arguments_ = arguments;
                    return absl::OkStatus();
                  }});

 private:
  absl::Status Copy(void*, const void*, size_t bytes) override {
    copied_ += bytes;
    return absl::OkStatus();
  }
  absl::Status Record(Event&) override { return absl::OkStatus(); }
  absl::Status Wait(const Event&) override { return absl::OkStatus(); }
  absl::Status Synchronize() override { return absl::OkStatus(); }
  void* native_handle() const override { return nullptr; }

  std::vector<std::vector<int64_t>> offsets_;
  size_t copied_ = 0;
};

TEST_F(LookupPlannerTest, OneLookupOfAnyBatchNeedsNoCopy) {
  const std::vector<LookupFeature> features = Features(26);
  for (const int64_t batch : {1, 10, 8192}) {
    EXPECT_EQ(BytesCopiedFor({Problem(features, batch)}), 0) << batch;
  }
}

TEST_F(LookupPlannerTest, AShortKernelRunsOnlyWhatItCanReadAndPool) {
  const std::vector<LookupFeature> alike = Features(3);
  const auto variant_beside = [&](const LookupFeature& other) {
    BytesCopiedFor({Problem(alike, 2), Problem({&other, 1}, 2)});
    return variant_;
  };
  EXPECT_EQ(variant_beside(
                {.table = {.dim = 8, .format = RowFormat::kFloat16}, .pooling = Pooling::kMean}),
            static_cast<int>(ReaderKind::kFloat16));
  EXPECT_EQ(variant_beside({.table = alike[0].table, .pooling = Pooling::kMax}), kGeneralVariant);
  EXPECT_EQ(variant_beside({.table = {.dim = 7, .format = RowFormat::kFloat16}}), kGeneralVariant);
  EXPECT_EQ(variant_beside({.table = {.dim = 8, .format = RowFormat::kInt8}}), kGeneralVariant);
}

TEST_F(LookupPlannerTest, HostIdsTravelInTheArgumentWhileTheyFit) {
  const std::vector<LookupFeature> features = Features(26);
  std::vector<int32_t> ids(2080);
  std::iota(ids.begin(), ids.end(), 1);
  const auto ids_at = [&](int64_t batch, bool in_host_memory) {
    LookupProblem problem = Problem(features, batch);
    problem.ids = ids.data();
    problem.id_dtype = DType::kInt32;
    problem.ids_in_host_memory = in_host_memory;
    EXPECT_EQ(BytesCopiedFor({problem}), 0);
    return reinterpret_cast<const ProblemPlan*>(arguments_.inline_plan)->ids_at;
  };
  EXPECT_EQ(
      std::memcmp(arguments_.inline_plan + ids_at(1, true), ids.data(), 520 * sizeof(int32_t)), 0);
  EXPECT_EQ(ids_at(1, false), 0);
  EXPECT_EQ(ids_at(4, true), 0);
}

TEST_F(LookupPlannerTest, OnlyASmallLaunchPromisesItsOwnSignal) {
  const std::vector<LookupFeature> features = Features(26);
  BytesCopiedFor({Problem(features, 1)});
  EXPECT_EQ(finish_, FinishState::kPromised);
  EXPECT_EQ(arguments_.finish.blocks, features.size());
  BytesCopiedFor({Problem(features, 8192)});
  EXPECT_EQ(finish_, FinishState::kUnknown);
  EXPECT_EQ(arguments_.finish.state, nullptr);
}

TEST_F(LookupPlannerTest, EqualFeatureListsAreDescribedOnce) {
  std::vector lists(4, Features(26));
  std::vector<LookupProblem> problems;
  problems.reserve(lists.size());
  for (const std::vector<LookupFeature>& list : lists) problems.push_back(Problem(list, 1));
  EXPECT_EQ(BytesCopiedFor(problems), 0);

  for (size_t i = 0; i < lists.size(); ++i) lists[i][i].pooling = Pooling::kMean;
  EXPECT_GT(BytesCopiedFor(problems), 0);
}

TEST_F(LookupPlannerTest, AFullLaunchStaysInItsMemory) {
  const KeySlot slot;
  std::vector<LookupFeature> features = Features(100);
  features.back().table.keys = {.slots = &slot, .slot_count = 1};
  std::vector<LookupProblem> problems;
  // Batches that differ from their neighbours' share nothing.
  for (size_t bytes = 0;;) {
    const LookupProblem problem = Problem(features, 1 + std::ssize(problems) % 11);
    bytes += kernel_->PlanBytes(problem);
    if (bytes > PlanMemory::kProblemBytes) break;
    problems.push_back(problem);
  }
  const size_t copied = BytesCopiedFor(problems);
  EXPECT_GT(copied, PlanMemory::kProblemBytes);
  EXPECT_LE(copied, PlanMemory::kBytes);
}

TEST_F(LookupPlannerTest, BlocksNeedNoSearchIfOneLookupsFeaturesHaveEquallyMany) {
  std::vector<LookupFeature> features = Features(3);
  BytesCopiedFor({Problem(features, 64)});
  EXPECT_EQ(arguments_.feature_blocks, 8);
  BytesCopiedFor({Problem(features, 64), Problem(features, 64)});
  EXPECT_EQ(arguments_.feature_blocks, 0);
  features[1].table.dim = 16;
  BytesCopiedFor({Problem(features, 64)});
  EXPECT_EQ(arguments_.feature_blocks, 0);
}

TEST_F(LookupPlannerTest, RefusesWhatNoLaunchCouldHold) {
  EXPECT_THAT(kernel_->Check({.features = Features(200'000), .batch = 1}).message(),
              HasSubstr("features has 200000 entries"));
  EXPECT_THAT(kernel_->Check({.features = Features(2), .batch = 1 << 30}).message(),
              HasSubstr("the batch is 1073741824"));
  EXPECT_TRUE(kernel_->Check({.features = Features(2), .batch = (1 << 30) - 1}).ok());
  const LookupFeature wide = {.table = {.dim = kMaxDim + 1}};
  EXPECT_THAT(kernel_->Check({.features = {&wide, 1}, .batch = 1}).message(),
              HasSubstr("dim is 67108865"));
  std::vector<LookupFeature> unpooled = Features(1);
  unpooled[0].pooling = Pooling::kNone;
  EXPECT_THAT(kernel_->Check({.features = unpooled, .batch = 1, .id_count = 1L << 31}).message(),
              HasSubstr("ids has 2147483648 entries"));
}

}  // namespace
}  // namespace sidewarp::kernels::wave::lookup
