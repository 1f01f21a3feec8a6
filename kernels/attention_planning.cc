#include "kernels/attention_planning.h"

#include "absl/strings/str_cat.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::kernels {
namespace {

static_assert(kMaxCachedTokens <= kMaxCount);

absl::Status CheckCount(std::string_view backend, std::string_view field, int64_t value) {
  if (value <= kMaxCount) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat(field, " is ", value, "; the ", backend, " backend takes at most ", kMaxCount));
}

}  // namespace

absl::Status CheckCounts(std::string_view backend, const AttentionProblem& problem) {
  const int64_t batch = problem.packed() ? 1 : problem.batch;
  SW_RETURN_IF_ERROR(CheckCount(backend, "keys", problem.keys));
  SW_RETURN_IF_ERROR(CheckCount(backend, "queries", problem.queries));
  SW_RETURN_IF_ERROR(CheckCount(backend, "batch", batch));
  SW_RETURN_IF_ERROR(CheckCount(backend, "batch x queries", batch * problem.queries));
  return CheckCount(backend, "batch x queries x heads", batch * problem.queries * problem.heads);
}

absl::Status CheckCounts(std::string_view backend, const PagedAttentionProblem& problem) {
  SW_RETURN_IF_ERROR(CheckCounts(backend, problem.step));
  return CheckCount(backend, "new tokens x kv_heads", problem.step.keys * problem.step.kv_heads);
}

int64_t MostRows(const AttentionProblem& problem) {
  int64_t queries = problem.packed() ? 0 : problem.queries;
  for (size_t i = 1; i < problem.query_starts.size(); ++i) {
    queries = std::max(queries, problem.query_starts[i] - problem.query_starts[i - 1]);
  }
  return queries * (problem.heads / problem.kv_heads);
}

}  // namespace sidewarp::kernels
