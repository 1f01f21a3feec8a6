#include "server/attention/flops.h"

#include <algorithm>
#include <cstdint>

namespace sidewarp::server::attention {
namespace {

// The number of pairs of query i and key j with j <= i + reach.
double PairsUpTo(int64_t reach, int64_t queries, int64_t keys) {
  // Query i has clamp(i + reach + 1, 0, keys) of them. This sums that clamp over all n <= last.
  const auto sum_to = [keys](int64_t last) {
    const auto rising = static_cast<double>(std::clamp<int64_t>(last, 0, keys));
    const auto level = static_cast<double>(std::max<int64_t>(last - keys, 0));
    return rising * (rising + 1) / 2 + level * static_cast<double>(keys);
  };
  reach = std::clamp(reach, -queries, keys);
  return sum_to(queries + reach) - sum_to(reach);
}

double VisiblePairs(const kernels::AttentionProblem& problem, int64_t queries, int64_t keys) {
  const int64_t offset = problem.q_offset.value_or(keys - queries);
  const int64_t last = problem.window_right ? offset + *problem.window_right : keys;
  const int64_t before_first = problem.window_left ? offset - *problem.window_left - 1 : -queries;
  return PairsUpTo(last, queries, keys) - PairsUpTo(before_first, queries, keys);
}

}  // namespace

double CountFlops(const kernels::AttentionProblem& problem, int64_t queries, int64_t keys) {
  return 2 * VisiblePairs(problem, queries, keys) * problem.heads *
         (problem.head_dim + problem.value_dim);
}

double CountFlops(const kernels::AttentionProblem& problem) {
  if (!problem.packed()) {
    return static_cast<double>(problem.batch) * CountFlops(problem, problem.queries, problem.keys);
  }
  double flops = 0;
  for (int64_t i = 0; i < problem.batch; ++i) {
    flops += CountFlops(problem, problem.query_starts[i + 1] - problem.query_starts[i],
                        problem.key_starts[i + 1] - problem.key_starts[i]);
  }
  return flops;
}

}  // namespace sidewarp::server::attention
