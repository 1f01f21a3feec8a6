#include "tests/kernels/paged/paged_case.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <random>

#include "absl/strings/str_cat.h"

namespace sidewarp::testing {
namespace {

// By search, so that it shares nothing with a kernel's way.
std::byte NearestFloat8(float value) {
  if (std::isnan(value)) return std::byte{0x7F};
  static const auto kMidpoints = [] {
    std::array<float, 0x7E> midpoints;
    for (size_t i = 0; i < midpoints.size(); ++i) {
      midpoints[i] = (Float8E4M3ToFloat(i) + Float8E4M3ToFloat(i + 1)) / 2;
    }
    return midpoints;
  }();
  size_t bits = std::ranges::lower_bound(kMidpoints, std::abs(value)) - kMidpoints.begin();
  if (bits % 2 == 1 && kMidpoints[bits] == std::abs(value)) ++bits;
  return static_cast<std::byte>(bits | (std::signbit(value) ? 0x80 : 0));
}

void Pack(AttentionCase& test) {
  kernels::AttentionProblem& problem = test.problem;
  if (test.packed()) return;
  if (problem.mask) problem.batch = 1;
  for (int64_t i = 0; i <= problem.batch; ++i) {
    test.query_starts.push_back(i * problem.queries);
    test.key_starts.push_back(i * problem.keys);
  }
  problem.queries *= problem.batch;
  problem.keys *= problem.batch;
}

}  // namespace

kernels::PageLayout PagedCase::layout() const {
  const kernels::AttentionProblem& problem = whole.problem;
  return kernels::PageLayout::For(stored, problem.kv_heads, problem.head_dim, problem.value_dim);
}

PagedCase StepsOf(DType stored, Heads heads, std::span<const Step> steps) {
  const bool float8 = stored == DType::kFloat8E4M3;
  PagedCase test = {.whole = {.name = "steps", .query_starts = {0}, .key_starts = {0}},
                    .stored = stored};
  kernels::AttentionProblem& problem = test.whole.problem;
  problem = {.dtype = float8 ? DType::kBFloat16 : stored,
             .batch = std::ssize(steps),
             .heads = heads.heads,
             .kv_heads = heads.kv_heads,
             .head_dim = heads.head_dim,
             .value_dim = heads.value_dim,
             .scale = 1 / std::sqrt(static_cast<float>(heads.head_dim)),
             .window_right = 0};
  for (const Step& step : steps) {
    test.whole.query_starts.push_back(problem.queries += step.queries);
    test.whole.key_starts.push_back(problem.keys += step.cached + step.fresh);
    test.sequences.push_back({.length = step.cached,
                              .key_scale = float8 ? 0.013F : 1,
                              .value_scale = float8 ? 0.25F : 1});
  }
  DrawInputs(problem.keys, test.whole);
  return test;
}

PagedCase DrawPagedCase(uint64_t seed, std::span<const Extra> extras) {
  std::mt19937_64 random(seed);
  PagedCase test = {.whole = DrawShape(seed, extras), .in_host_memory = random() % 4 == 0};
  AttentionCase& whole = test.whole;
  kernels::AttentionProblem& problem = whole.problem;
  test.stored = problem.dtype;
  const bool float8 = test.stored == DType::kFloat8E4M3;
  if (float8) {
    const bool any = problem.round_mode == RoundMode::kNearestEven;
    problem.dtype = any && random() % 2 == 0 ? DType::kFloat16 : DType::kBFloat16;
    problem.value_scale = 1;
  }
  Pack(whole);
  for (int64_t i = 0; i < problem.batch; ++i) {
    const int64_t queries = whole.FirstQuery(i + 1) - whole.FirstQuery(i);
    const int64_t keys = whole.FirstKey(i + 1) - whole.FirstKey(i);
    const int64_t fresh[] = {queries, queries, queries, 0, 1, 16, 17, keys};
    const float scales[] = {1, 0.3F, 0.005F};
    test.sequences.push_back({.length = keys - std::min(keys, fresh[random() % std::size(fresh)]),
                              .key_scale = float8 ? scales[random() % 3] : 1,
                              .value_scale = float8 ? scales[random() % 3] : 1});
  }
  DrawInputs(seed, whole);
  FreePagesBehindWindow(test);
  return test;
}

void FreePagesBehindWindow(PagedCase& test) {
  const AttentionCase& whole = test.whole;
  if (!whole.problem.window_left) return;
  const int64_t page_tokens = test.layout().page_tokens;
  for (int64_t i = 0; i < whole.problem.batch; ++i) {
    const int64_t queries = whole.FirstQuery(i + 1) - whole.FirstQuery(i);
    const int64_t keys = whole.FirstKey(i + 1) - whole.FirstKey(i);
    const int64_t first_seen =
        whole.problem.q_offset.value_or(keys - queries) - *whole.problem.window_left;
    kernels::CachedSequence& sequence = test.sequences[i];
    sequence.first_token =
        std::clamp<int64_t>(first_seen, 0, sequence.length) / page_tokens * page_tokens;
  }
}

std::vector<std::byte> Stored(std::span<const float> row, DType dtype, float scale) {
  if (dtype != DType::kFloat8E4M3) return EncodeFloats(row, dtype);
  std::vector<std::byte> bytes(row.size());
  std::ranges::transform(row, bytes.begin(), [scale](float x) { return NearestFloat8(x / scale); });
  return bytes;
}

AttentionCase NewTokensOf(const PagedCase& test) {
  AttentionCase step = test.whole;
  kernels::AttentionProblem& problem = step.problem;
  step.k.clear();
  step.v.clear();
  problem.keys = 0;
  for (int64_t i = 0; i < problem.batch; ++i) {
    const int64_t begin = test.whole.FirstKey(i) + test.sequences[i].length;
    const int64_t end = test.whole.FirstKey(i + 1);
    const auto take = [&](const std::vector<float>& from, int64_t dim, std::vector<float>& to) {
      const int64_t token = problem.kv_heads * dim;
      to.insert(to.end(), from.begin() + begin * token, from.begin() + end * token);
    };
    take(test.whole.k, problem.head_dim, step.k);
    take(test.whole.v, problem.value_dim, step.v);
    step.key_starts[i + 1] = problem.keys += end - begin;
  }
  return step;
}

AttentionCase AsStored(const PagedCase& test) {
  AttentionCase whole = test.whole;
  const kernels::AttentionProblem& problem = whole.problem;
  for (int64_t i = 0; i < problem.batch; ++i) {
    const auto round = [&](std::vector<float>& all, int64_t dim, float scale) {
      const int64_t token = problem.kv_heads * dim;
      const std::span<float> own(all.begin() + whole.FirstKey(i) * token,
                                 all.begin() + whole.FirstKey(i + 1) * token);
      std::ranges::transform(DecodeFloats(Stored(own, test.stored, scale), test.stored),
                             own.begin(), [scale](float x) { return x * scale; });
    };
    round(whole.k, problem.head_dim, test.sequences[i].key_scale);
    round(whole.v, problem.value_dim, test.sequences[i].value_scale);
  }
  return whole;
}

std::string Describe(const PagedCase& test) {
  std::string text = absl::StrCat(Describe(test.whole), " on ", NameOf(test.stored), " pages of");
  for (const auto& sequence : test.sequences) absl::StrAppend(&text, " ", sequence.length);
  return text;
}

}  // namespace sidewarp::testing
