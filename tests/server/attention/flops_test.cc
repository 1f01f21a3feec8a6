#include "server/attention/flops.h"

#include <random>

#include "gtest/gtest.h"

namespace sidewarp::server::attention {
namespace {

TEST(FlopsTest, CountsThePairsThatTheWindowShows) {
  std::mt19937 random(2);
  const auto draw = [&](int low, int high) {
    return std::uniform_int_distribution(low, high)(random);
  };
  for (int trial = 0; trial < 2000; ++trial) {
    kernels::AttentionProblem problem = {.batch = 2,
                                         .queries = draw(0, 9),
                                         .keys = draw(0, 9),
                                         .heads = 3,
                                         .head_dim = 4,
                                         .value_dim = 1};
    if (draw(0, 1) == 1) problem.q_offset = draw(-12, 12);
    if (draw(0, 1) == 1) problem.window_left = draw(0, 12);
    if (draw(0, 1) == 1) problem.window_right = draw(0, 12);
    int pairs = 0;
    for (int64_t i = 0; i < problem.queries; ++i) {
      for (int64_t j = 0; j < problem.keys; ++j) {
        const int64_t behind = i + problem.q_offset.value_or(problem.keys - problem.queries) - j;
        if (behind <= problem.window_left.value_or(99) &&
            -behind <= problem.window_right.value_or(99)) {
          ++pairs;
        }
      }
    }
    ASSERT_EQ(CountFlops(problem), 2.0 * pairs * 2 * 3 * 5) << "trial " << trial;
  }
}

}  // namespace
}  // namespace sidewarp::server::attention
