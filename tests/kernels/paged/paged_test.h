// The fixture of the tests that every backend's paged attention kernel must pass.
#ifndef SIDEWARP_TESTS_KERNELS_PAGED_PAGED_TEST_H_
#define SIDEWARP_TESTS_KERNELS_PAGED_PAGED_TEST_H_

#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "kernels/blocking_runner.h"
#include "tests/kernels/attention/comparisons.h"
#include "tests/kernels/attention/placement.h"
#include "tests/kernels/paged/paged_case.h"
#include "tests/kernels/paged/pool.h"
#include "tests/support/device_test.h"

namespace sidewarp::testing {

using kernels::PagedAttentionProblem;

// A case in a device's memory. A failure of the device throws, and so fails the test.
class PlacedCase {
 public:
  PlacedCase(const PagedCase& test, kernels::BlockingRunner& runner)
      : step_(NewTokensOf(test)),
        placement_(step_),
        image_(placement_.Image()),
        base_((test.in_host_memory ? runner.Share(image_) : runner.Upload(image_)).value()),
        pool_(test),
        pages_(runner.Upload(pool_.image()).value()) {
    // The pages below first_page do not exist.
    const uintptr_t pool =
        reinterpret_cast<uintptr_t>(pages_) - test.first_page * kernels::kPageBytes;
    problem_ = {.step = placement_.ProblemAt(base_),
                .layout = test.layout(),
                .pool = reinterpret_cast<std::byte*>(pool),
                .sequences = pool_.sequences()};
  }

  const PagedAttentionProblem& problem() const { return problem_; }

  absl::Status CheckPages(kernels::BlockingRunner& runner) const {
    return pool_.CheckAppended(runner.Download(pages_, pool_.image().size()).value());
  }

  // Also checks that the new tokens were appended, and that nothing else was written.
  Result Read(kernels::BlockingRunner& runner) const {
    EXPECT_EQ(CheckPages(runner), absl::OkStatus());
    return placement_.Read(image_, runner.Download(base_, image_.size()).value()).value();
  }

 private:
  const AttentionCase step_;
  Placement placement_;
  const std::vector<std::byte> image_;
  std::byte* const base_;
  const Pool pool_;
  std::byte* const pages_;
  PagedAttentionProblem problem_;
};

class PagedTest : public DeviceTest {
 protected:
  void SetUp() override {
    DeviceTest::SetUp();
    if (IsSkipped() || HasFatalFailure()) return;
    runner_ = kernels::BlockingRunner::Create(device()).value();
  }

  kernels::BlockingRunner& runner() { return *runner_; }

  // In one launch for each class.
  std::vector<Result> Solve(std::span<const PagedCase> cases) {
    kernels::PagedAttentionKernel& kernel = device().paged_attention();
    std::deque<PlacedCase> placed;
    std::map<uint32_t, std::vector<const PagedAttentionProblem*>> launches;
    for (const PagedCase& test : cases) {
      const PagedAttentionProblem& problem = placed.emplace_back(test, *runner_).problem();
      launches[kernel.ClassOf(problem)].push_back(&problem);
    }
    for (const auto& [kernel_class, problems] : launches) {
      EXPECT_EQ(runner_->Run<PagedAttentionProblem>(kernel, problems), absl::OkStatus());
    }
    std::vector<Result> results;
    results.reserve(placed.size());
    for (const PlacedCase& one : placed) results.push_back(one.Read(*runner_));
    return results;
  }
  Result Solve(const PagedCase& test) { return Solve({&test, 1})[0]; }

  void ExpectRight(const PagedCase& test) {
    SCOPED_TRACE(Describe(test));
    ExpectAccurate(AsStored(test), Solve(test));
  }

  void ExpectRightAndIndependent(std::span<const PagedCase> cases) {
    const std::vector<Result> fused = Solve(cases);
    for (size_t i = 0; i < cases.size(); ++i) {
      SCOPED_TRACE(Describe(cases[i]));
      ExpectAccurate(AsStored(cases[i]), fused[i]);
      EXPECT_TRUE(SameBits(fused[i], Solve(cases[i])));
    }
  }

  // Whether a NaN in a hidden value has no effect. All backends promise it for keys.
  bool HidesValues() const { return GetParam() != "cpu"; }

  // The emulator is slow.
  int Fewer(int count) const { return slow() ? count / 8 : count; }

 private:
  std::optional<kernels::BlockingRunner> runner_;
};

}  // namespace sidewarp::testing

#endif  // SIDEWARP_TESTS_KERNELS_PAGED_PAGED_TEST_H_
