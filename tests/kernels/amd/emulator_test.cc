// The emulator passes right kernels and fails wrong ones.
#include <numeric>
#include <random>
#include <string_view>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sidewarp/narrow_float.h"
#include "tests/kernels/amd/emulator/registry.h"
#include "tests/kernels/amd/probes.h"

namespace sidewarp::testing::amd {
namespace {

using ::testing::Each;
using ::testing::HasSubstr;

class AmdEmulatorTest : public ::testing::Test {
 protected:
  AmdEmulatorTest() { std::iota(in_.begin(), in_.end(), 0); }

  // Returns what the emulator caught.
  std::string Launch(std::string_view kernel, Mistake mistake = Mistake::kNone, int blocks = 1) {
    out_.assign(static_cast<size_t>(blocks) * 256, 0);
    const ProbeArguments arguments = {in_.data(), out_.data(), mistake};
    return std::string(amd::Run(*FindKernel(kernel), blocks, &arguments, &probe_).message());
  }

  // With lane l at offset(l).
  BankConflicts ConflictsOf(std::string_view kernel, auto offset) {
    for (int lane = 0; lane < kLanes; ++lane) in_[lane] = offset(lane);
    probe_ = {};
    EXPECT_EQ(Launch(kernel), "");
    EXPECT_EQ(probe_.lds_reads, 1);
    return probe_.conflicts;
  }

  std::vector<uint32_t> in_ = std::vector<uint32_t>(256), out_;
  Probe probe_;
};

TEST_F(AmdEmulatorTest, SkewedWavesGiveWrongAnswersWithoutABarrier) {
  constexpr int kBlocks = 4;
  const auto right = [&] {
    EXPECT_EQ(Launch("probe_swap", Mistake::kNone, kBlocks), "");
    for (uint32_t i = 0; i < kBlocks * kProbeThreads; ++i) {
      if (out_[i] != i % kProbeThreads + 2) return false;
    }
    return true;
  };
  EXPECT_TRUE(right());
  for (probe_.removed_barrier = 0; probe_.removed_barrier < 3; ++probe_.removed_barrier) {
    EXPECT_FALSE(right()) << probe_.removed_barrier;
  }
}

TEST_F(AmdEmulatorTest, NamesARaceWithoutABarrierOrAWait) {
  ASSERT_EQ(Launch("probe_copy"), "");
  for (uint32_t i = 0; i < kProbeThreads; ++i) EXPECT_EQ(out_[i], i ^ kLanes);
  EXPECT_THAT(Launch("probe_copy", Mistake::kNoWait), HasSubstr("has yet to bring"));
  for (probe_.removed_barrier = 0; probe_.removed_barrier < 3; ++probe_.removed_barrier) {
    EXPECT_THAT(Launch("probe_copy"), HasSubstr("LDS race")) << probe_.removed_barrier;
  }
}

TEST_F(AmdEmulatorTest, CatchesDivergenceAndRunsOnAfterIt) {
  EXPECT_THAT(Launch("probe_diverge", Mistake::kSomeLanesSkipBarrier), HasSubstr("some lanes"));
  EXPECT_THAT(Launch("probe_diverge", Mistake::kOneWaveSkipsBarrier), HasSubstr("some waves"));
  EXPECT_THAT(Launch("probe_diverge", Mistake::kNotUniform), HasSubstr("uniform value differs"));
  EXPECT_EQ(Launch("probe_diverge"), "");
}

TEST_F(AmdEmulatorTest, LdsStartsAsNansAndHasBounds) {
  ConflictsOf("probe_read_16", [](int lane) { return 16 * lane; });
  EXPECT_THAT(std::span(out_).first(kLanes), Each(0xFFFFFFFF));
  for (const uint32_t offset : {8, 16 << 10}) {
    in_[5] = offset;
    EXPECT_THAT(Launch("probe_read_16"), HasSubstr("misaligned or out of bounds"));
  }
}

TEST_F(AmdEmulatorTest, CountsBankConflictsPhaseByPhase) {
  const auto narrow = [&](auto offset) { return ConflictsOf("probe_read_8", offset); };
  const auto wide = [&](auto offset) { return ConflictsOf("probe_read_16", offset); };
  EXPECT_EQ(narrow([](int lane) { return 8 * lane; }), BankConflicts{});
  EXPECT_EQ(wide([](int lane) { return 16 * lane; }), BankConflicts{});
  EXPECT_EQ(wide([](int) { return 64; }), BankConflicts{}) << "one address is broadcast";
  // All lanes ask one bank, so each phase loses one cycle less than it has lanes.
  EXPECT_EQ(narrow([](int lane) { return 256 * lane; }), (BankConflicts{60, 62}));
  EXPECT_EQ(wide([](int lane) { return 256 * lane; }), (BankConflicts{56, 60}));
  // Lane 0 shares a phase with lane 20 on both, with 12 on gfx950 alone, and with 4 on neither.
  const auto moved = [](int to_bank_0, uint32_t offset) {
    return [=](int lane) { return lane == to_bank_0 ? offset : lane == 0 ? 0 : 16; };
  };
  EXPECT_EQ(wide(moved(20, 256)), (BankConflicts{1, 1}));
  EXPECT_EQ(wide(moved(20, 128)), (BankConflicts{1, 0}));
  EXPECT_EQ(wide(moved(12, 256)), (BankConflicts{0, 1}));
  EXPECT_EQ(wide(moved(4, 256)), BankConflicts{});
}

TEST_F(AmdEmulatorTest, AProductIsRightInTheDocumentedLayoutsAlone) {
  std::minstd_rand random(1);
  std::vector<uint32_t> elements(512), product(256);
  for (uint32_t& element : elements) element = random() % 16;
  for (size_t i = 0; i < in_.size(); ++i) {
    in_[i] = FloatToBFloat16(static_cast<float>(elements[2 * i])) |
             FloatToBFloat16(static_cast<float>(elements[2 * i + 1])) << 16;
    for (size_t k = 0; k < 16; ++k) {
      product[i] += elements[i / 16 * 16 + k] * elements[256 + i % 16 * 16 + k];
    }
  }
  ASSERT_EQ(Launch("probe_multiply"), "");
  EXPECT_EQ(out_, product);
  for (const Mistake mistake : {Mistake::kLanesInRowOrder, Mistake::kResultLikeOperand}) {
    ASSERT_EQ(Launch("probe_multiply", mistake), "");
    EXPECT_NE(out_, product);
  }
}

}  // namespace
}  // namespace sidewarp::testing::amd
