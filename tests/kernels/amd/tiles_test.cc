// The tiles, through a matrix product in both schedules.
#include <algorithm>
#include <numeric>
#include <random>
#include <string>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "kernels/hip/tiles/grid_order.h"
#include "sidewarp/narrow_float.h"
#include "tests/kernels/amd/emulator/registry.h"
#include "tests/kernels/amd/matmul.h"

namespace sidewarp::testing::amd {
namespace {

// Of small integers, so that any order of the sums gives the same.
class Product {
 public:
  Product(size_t rows, size_t columns, size_t depth)
      : rows_(rows), columns_(columns), depth_(depth), a_(rows * depth), b_(columns * depth) {
    std::minstd_rand random(1);
    for (std::vector<float>* matrix : {&a_, &b_}) {
      for (float& element : *matrix) element = static_cast<float>(random() % 31) - 15;
    }
  }

  absl::Status Multiply(const std::string& kernel, Probe& probe) {
    const auto a = EncodeFloats(a_, DType::kBFloat16), b = EncodeFloats(b_, DType::kBFloat16);
    c_.assign(rows_ * columns_, NAN);
    const MatmulArguments arguments = {a.data(),
                                       b.data(),
                                       reinterpret_cast<std::byte*>(c_.data()),
                                       static_cast<int>(rows_),
                                       static_cast<int>(columns_),
                                       static_cast<int>(depth_)};
    const auto blocks = static_cast<int>(c_.size() / kMatmulSide / kMatmulSide);
    return Run(*FindKernel(kernel), blocks, &arguments, &probe);
  }

  int CountWrong() const {
    int wrong = 0;
    for (size_t i = 0; i < c_.size(); ++i) {
      const float* row = &a_[i / columns_ * depth_];
      if (c_[i] != std::inner_product(row, row + depth_, &b_[i % columns_ * depth_], 0.0F)) ++wrong;
    }
    return wrong;
  }

 private:
  size_t rows_, columns_, depth_;
  std::vector<float> a_, b_, c_;
};

using AmdMatmulTest = ::testing::TestWithParam<std::string>;

TEST_P(AmdMatmulTest, IsExactAndHasNoBankConflicts) {
  // The first has more rows of blocks than there are chiplets.
  for (Product product : {Product(2304, 512, 32), Product(256, 256, 64), Product(256, 512, 160)}) {
    Probe probe;
    ASSERT_EQ(product.Multiply(GetParam(), probe), absl::OkStatus());
    EXPECT_EQ(product.CountWrong(), 0);
    EXPECT_GT(probe.lds_reads, 0);
    EXPECT_EQ(probe.conflicts, BankConflicts{});
  }
}

TEST_P(AmdMatmulTest, RacesWithoutTheBarrierBeforeAStep) {
  Product product(256, 256, 128);
  for (const int barrier : {0, 2, 4}) {
    Probe probe = {.removed_barrier = barrier};
    EXPECT_THAT(product.Multiply(GetParam(), probe).message(), ::testing::HasSubstr("LDS race"));
  }
}

INSTANTIATE_TEST_SUITE_P(Schedules, AmdMatmulTest,
                         ::testing::Values("matmul_ping_pong", "matmul_interleaved"),
                         [](const auto& test) { return test.param; });

TEST(AmdGridOrderTest, GivesEachJobOnceAndKeepsARunOnOneChiplet) {
  using kernels::hip::kChiplets;
  for (uint32_t run = 1; run < 12; ++run) {
    for (uint32_t runs = 1; runs < 27; ++runs) {
      std::vector<int> taken(size_t{run} * runs);
      for (uint32_t block = 0; block < taken.size(); ++block) {
        const uint32_t job = kernels::hip::ChipletOrder(block, run, runs);
        ++taken.at(job);
        if (job / run >= runs / kChiplets * kChiplets) continue;
        ASSERT_EQ(job / run % kChiplets, block % kChiplets) << runs << " runs of " << run;
      }
      ASSERT_THAT(taken, ::testing::Each(1)) << runs << " runs of " << run;
    }
  }
}

}  // namespace
}  // namespace sidewarp::testing::amd
