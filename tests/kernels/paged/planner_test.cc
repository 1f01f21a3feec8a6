// The launches that the mma.sync kernel's host half plans, at sizes that no emulator gets through.
#include <algorithm>
#include <climits>
#include <cstring>
#include <numeric>
#include <vector>

#include "gtest/gtest.h"
#include "kernels/cuda/mma/kernels.h"
#include "kernels/open_device.h"
#include "kernels/plan_buffer.h"

namespace sidewarp::kernels::mma {
namespace {

class MmaPlannerTest : public ::testing::Test {
 protected:
  struct Launched : Grid {
    int first_item;
    bool copied;
    bool signals;
    std::vector<SequenceFields> segments;
  };

  Backend Recorder() {
    return {.max_cluster_blocks = kMaxClusterBlocks,
            .launch = [this](const Upload& upload, const Grid& grid, const Arguments& arguments,
                             Stream&) {
              std::copy_n(upload.from, upload.bytes, upload.to);
              std::vector<SequenceFields> segments(arguments.segment_count);
              const std::byte* plan =
                  arguments.plan != nullptr ? arguments.plan : arguments.inline_plan;
              std::memcpy(segments.data(), plan + arguments.segments_at,
                          segments.size() * sizeof(SequenceFields));
              launches_.push_back({grid, arguments.first_item, arguments.plan != nullptr,
                                   arguments.finish.state != nullptr, std::move(segments)});
              return absl::OkStatus();
            }};
  }

  // `copies` problems of one sequence each.
  void Step(int64_t cached, int64_t tokens, size_t copies = 1) {
    const PageLayout layout = PageLayout::For(DType::kBFloat16, 8, 128, 128);
    const std::vector<uint32_t> pages((cached + tokens) / layout.page_tokens + 1);
    const CachedSequence sequence = {.length = cached, .pages = pages};
    const int64_t starts[] = {0, tokens};
    const PagedAttentionProblem problem = {.step = {.dtype = layout.dtype,
                                                    .batch = 1,
                                                    .queries = tokens,
                                                    .keys = tokens,
                                                    .heads = 32,
                                                    .kv_heads = 8,
                                                    .head_dim = 128,
                                                    .value_dim = 128,
                                                    .query_starts = starts,
                                                    .key_starts = starts},
                                           .layout = layout,
                                           .pool = plan_.memory().device,
                                           .sequences = {&sequence, 1}};
    launches_.clear();
    ASSERT_EQ(MakePagedAttention(Recorder())
                  ->Launch(std::vector(copies, &problem), plan_.memory(), *stream_),
              absl::OkStatus());
  }

  std::unique_ptr<Device> cpu_ = OpenDevice(DeviceId::Parse("cpu").value(), 1).value();
  std::unique_ptr<Stream> stream_ = cpu_->CreateStream().value();
  PlanBuffer plan_ = PlanBuffer::Create(*cpu_).value();
  std::vector<Launched> launches_;
};

TEST(DivisorTest, DividesExactlyAtTheEdgesOfItsRange) {
  for (const int32_t value : {1, 2, 3, 7, 64, 192, 641, 65537, kMaxCount - 1, kMaxCount, INT_MAX}) {
    const int32_t last = INT_MAX / value * value;
    for (const int32_t dividend : {0, 1, value - 1, value, last - 1, last, INT_MAX}) {
      EXPECT_EQ(Divisor::Of(value).Into(dividend), dividend / value) << dividend << " / " << value;
    }
  }
}

TEST_F(MmaPlannerTest, ALoneDecodeIsOneSplitLaunchWithNothingCopied) {
  for (const int64_t cached : {1024, 32768}) {
    Step(cached, 1);
    ASSERT_EQ(launches_.size(), 1);
    EXPECT_FALSE(launches_[0].copied);
    EXPECT_GE(launches_[0].blocks, 32);
  }
}

TEST_F(MmaPlannerTest, AShortDecodeIsClusteredAndSendsFewArguments) {
  Step(1024, 1);
  EXPECT_EQ(launches_[0].cluster_blocks, launches_[0].segments[0].splits.value);
  EXPECT_LT(launches_[0].argument_bytes, 1024);
  Step(1024, 1, 64);
  EXPECT_EQ(launches_[0].cluster_blocks, 1);
  EXPECT_TRUE(launches_[0].copied);
}

TEST_F(MmaPlannerTest, MoreSequencesThanAPlanHoldsTakeItInTurns) {
  const int64_t batch = 2 * (PlanMemory::kProblemBytes / sizeof(SequenceFields)) + 5;
  std::vector<int64_t> starts(batch + 1);
  std::iota(starts.begin(), starts.end(), 0);
  const AttentionProblem problem = {.dtype = DType::kFloat16,
                                    .batch = batch,
                                    .queries = batch,
                                    .keys = batch,
                                    .heads = 1,
                                    .kv_heads = 1,
                                    .head_dim = 1,
                                    .value_dim = 1,
                                    .query_starts = starts,
                                    .key_starts = starts};
  const auto kernel = MakeAttention(Recorder());
  ASSERT_EQ(kernel->Check(problem), absl::OkStatus());
  EXPECT_LE(kernel->PlanBytes(problem), PlanMemory::kProblemBytes);
  PlanMemory memory = plan_.memory();
  memory.finish = plan_.finish();
  ASSERT_EQ(kernel->Launch({{&problem}}, memory, *stream_), absl::OkStatus());
  ASSERT_EQ(launches_.size(), 3);
  int64_t next = 0;
  for (const Launched& launch : launches_) {
    EXPECT_EQ(launch.signals, &launch == &launches_.back());
    for (const SequenceFields& segment : launch.segments) {
      ASSERT_EQ(segment.first_query, next++);
    }
  }
  EXPECT_EQ(next, batch);
}

TEST_F(MmaPlannerTest, APromptIsAppendedBeforeItIsAttended) {
  Step(0, 500);
  ASSERT_EQ(launches_.size(), 2);
  EXPECT_EQ(launches_[0].kernel, kAppendKernel);
  EXPECT_TRUE(kTilings[launches_[1].kernel].tall);
  EXPECT_EQ(launches_[1].segments[0].stored_keys, 500);
}

TEST_F(MmaPlannerTest, SplitsThatOverflowTheScratchTakeMoreLaunchesAndStayAsTheyAre) {
  Step(8192, 1);
  const int splits = launches_[0].segments[0].splits.value;
  Step(8192, 1, 300);
  EXPECT_GT(launches_.size(), 1);
  size_t segments = 0;
  for (const Launched& launch : launches_) {
    int blocks = 0;
    for (const SequenceFields& segment : launch.segments) {
      EXPECT_EQ(segment.splits.value, splits);
      EXPECT_EQ(segment.first_block, blocks);
      EXPECT_EQ(segment.first_counter * splits, blocks);
      EXPECT_EQ(segment.first_partial, blocks * 4 * PartialRowFloats(128));
      blocks += 8 * splits;
    }
    EXPECT_EQ(launch.blocks, blocks);
    EXPECT_LE(blocks * 4 * PartialRowFloats(128), Scratch::kPartialFloats);
    segments += launch.segments.size();
  }
  EXPECT_EQ(segments, 300);
}

TEST_F(MmaPlannerTest, OneSegmentThatOverflowsTheScratchIsCutBetweenItems) {
  const AttentionProblem problem = {.dtype = DType::kFloat16,
                                    .batch = 1000,
                                    .queries = 1,
                                    .keys = 8192,
                                    .heads = 32,
                                    .kv_heads = 8,
                                    .head_dim = 128,
                                    .value_dim = 128};
  ASSERT_EQ(MakeAttention(Recorder())->Launch({{&problem}}, plan_.memory(), *stream_),
            absl::OkStatus());
  EXPECT_GT(launches_.size(), 1);
  int items = 0;
  for (const Launched& launch : launches_) {
    ASSERT_EQ(launch.segments.size(), 1);
    EXPECT_EQ(launch.first_item, items);
    EXPECT_LE(launch.blocks * 4 * PartialRowFloats(128), Scratch::kPartialFloats);
    items += launch.blocks / launch.segments[0].splits.value;
  }
  EXPECT_EQ(items, 1000 * 8);
}

}  // namespace
}  // namespace sidewarp::kernels::mma
