#include "tests/kernels/attention/attention_test.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <iostream>
#include <utility>

#include "absl/strings/str_join.h"
#include "tests/kernels/attention/placement.h"
#include "tests/kernels/attention/reference.h"

namespace sidewarp::testing {
namespace {

using kernels::AttentionProblem;
using ::testing::AssertionFailure;
using ::testing::AssertionResult;
using ::testing::AssertionSuccess;

// What the Hopper backend must take: the cases that have no Extra.
bool IsCore(const AttentionCase& test) {
  const AttentionProblem& p = test.problem;
  const auto like_q = [&](const Layout& layout) {
    return layout.gap == 0 && layout.heads_first == test.q_layout.heads_first;
  };
  return (p.dtype == DType::kFloat16 || p.dtype == DType::kBFloat16) &&
         (p.head_dim == 64 || p.head_dim == 128) && p.value_dim == p.head_dim &&
         like_q(test.q_layout) && like_q(test.k_layout) && like_q(test.v_layout) &&
         like_q(test.out_layout) && !test.packed() && !p.window_left &&
         p.window_right.value_or(0) == 0 && p.scale > 0 && p.softcap == 0 && !p.mask &&
         !p.alibi_slopes && !p.sinks && p.round_mode == RoundMode::kNearestEven;
}

double UnitInLastPlace(double value, DType dtype) {
  const int least_exponent = dtype == DType::kFloat16 ? -14 : -126;
  return std::ldexp(1.0, std::max(std::ilogb(value), least_exponent) + 1 - PrecisionOf(dtype));
}

double LargestError(std::span<const float> actual, std::span<const double> exact) {
  double largest = 0;
  for (size_t i = 0; i < exact.size(); ++i) {
    if (std::isfinite(exact[i])) largest = std::max(largest, std::abs(actual[i] - exact[i]));
  }
  return largest;
}

}  // namespace

void ExpectAccurate(const AttentionCase& test, const Result& result) {
  const AttentionProblem& p = test.problem;
  const AttentionResult<double> exact = ExactAttention(test);
  const Result plain = PlainAttention(test);
  EXPECT_TRUE(Near(result.out, exact.out, p.out_dtype(), 2 * LargestError(plain.out, exact.out),
                   p.heads, p.value_dim));
  if (!test.wants_lse) return;
  // The contract does not bound lse. This leaves room for a GPU's quick exp and log.
  const double slack = 2 * LargestError(plain.lse, exact.lse) + 1e-5;
  EXPECT_TRUE(Near(result.lse, exact.lse, DType::kFloat32, slack, p.heads, 1));
}

absl::StatusOr<std::vector<Result>> SolveFused(kernels::AttentionKernel& kernel,
                                               kernels::BlockingRunner& runner,
                                               std::span<const AttentionCase> cases) {
  struct Placed {
    Placement placement;
    std::vector<std::byte> image;
    std::byte* base = nullptr;
    AttentionProblem problem;
  };
  struct Launch {
    std::vector<const AttentionProblem*> problems;
    size_t plan_bytes = 0;
  };
  std::vector<Placed> all;
  all.reserve(cases.size());
  std::map<uint32_t, Launch> launches;
  for (const AttentionCase& test : cases) {
    all.push_back({Placement(test)});
    Placed& placed = all.back();
    placed.image = placed.placement.Image();
    SW_ASSIGN_OR_RETURN(placed.base, runner.Upload(placed.image));
    placed.problem = placed.placement.ProblemAt(placed.base);
    Launch& launch = launches[kernel.ClassOf(placed.placement.problem())];
    launch.problems.push_back(&placed.problem);
    launch.plan_bytes += kernel.PlanBytes(placed.placement.problem());
    if (launch.plan_bytes > kernels::PlanMemory::kProblemBytes) {
      return absl::ResourceExhaustedError("the plan has no room for " + Describe(test));
    }
  }
  for (const auto& [kernel_class, launch] : launches) {
    SW_RETURN_IF_ERROR(runner.Run<AttentionProblem>(kernel, launch.problems));
  }
  std::vector<Result> results;
  for (const Placed& placed : all) {
    SW_ASSIGN_OR_RETURN(auto after, runner.Download(placed.base, placed.image.size()));
    SW_ASSIGN_OR_RETURN(results.emplace_back(),
                        placed.placement.Read(placed.image, std::move(after)));
  }
  return results;
}

AssertionResult SameBits(const Result& first, const Result& second) {
  const auto bits = [](float value) { return std::bit_cast<uint32_t>(value); };
  for (const auto part : {&Result::out, &Result::lse}) {
    const auto [a, b] = std::ranges::mismatch(first.*part, second.*part, {}, bits, bits);
    if (a != (first.*part).end() || b != (second.*part).end()) {
      return AssertionFailure() << (part == &Result::out ? "out" : "lse") << " differs at element "
                                << a - (first.*part).begin();
    }
  }
  return AssertionSuccess();
}

AssertionResult Near(std::span<const float> actual, std::span<const double> expected, DType dtype,
                     double slack, int64_t heads, int64_t dim) {
  if (actual.size() != expected.size() || !std::isfinite(slack)) {
    return AssertionFailure() << "cannot compare " << actual.size() << " elements with "
                              << expected.size() << " within " << slack;
  }
  std::vector<size_t> wrong;
  for (size_t i = 0; i < actual.size(); ++i) {
    if (actual[i] == expected[i] || (std::isnan(actual[i]) && std::isnan(expected[i]))) continue;
    const double error = std::abs(actual[i] - expected[i]);
    const bool near = error <= slack || (std::isfinite(error) &&
                                         error <= slack + UnitInLastPlace(expected[i], dtype));
    if (!near) wrong.push_back(i);
  }
  if (wrong.empty()) return AssertionSuccess();
  AssertionResult failure = AssertionFailure();
  failure << wrong.size() << " of " << actual.size() << " elements are off by more than " << slack
          << " and an ulp, from first to last:";
  for (const size_t i : {wrong.front(), wrong[wrong.size() / 2], wrong.back()}) {
    failure << "\n  token " << i / dim / heads << ", head " << i / dim % heads << ", dim "
            << i % dim << " is " << actual[i] << ", not " << expected[i];
  }
  return failure;
}

AttentionCase SimpleCase(std::string name, DType dtype, int32_t dim, int64_t queries,
                         int64_t keys) {
  return {.name = std::move(name),
          .problem = {.dtype = dtype,
                      .batch = 1,
                      .queries = queries,
                      .keys = keys,
                      .heads = 1,
                      .kv_heads = 1,
                      .head_dim = dim,
                      .value_dim = dim}};
}

void AttentionTest::SetUp() {
  DeviceTest::SetUp();
  if (IsSkipped() || HasFatalFailure()) return;
  runner_ = kernels::BlockingRunner::Create(device()).value();
}

void AttentionTest::TearDown() {
  for (auto& [reason, names] : refused_) {
    std::cout << "skipped as refused (" << reason << "): " << absl::StrJoin(names, "; ") << "\n";
  }
  if (!refused_.empty() && !accepted_any_) GTEST_SKIP() << "skipped: every case was refused";
}

bool AttentionTest::Accepts(const AttentionCase& test) {
  const absl::Status status = device().attention().Check(Placement(test).problem());
  if (status.ok()) {
    accepted_any_ = true;
    return true;
  }
  const std::string& backend = device().info().backend;
  EXPECT_FALSE(backend == "cpu" || (backend == "hopper" && IsCore(test)))
      << "the " << backend << " backend must take " << Describe(test) << ": " << status;
  EXPECT_EQ(status.code(), absl::StatusCode::kInvalidArgument) << status;
  std::vector<std::string>& names = refused_[std::string(status.message())];
  if (std::ranges::count(names, test.name) == 0) names.push_back(test.name);
  return false;
}

std::vector<Result> AttentionTest::Solve(std::span<const AttentionCase> cases) {
  return SolveFused(device().attention(), *runner_, cases).value();
}

std::vector<AttentionCase> AttentionTest::Draw(uint64_t first_seed, int count,
                                               const std::optional<std::vector<Extra>>& extras) {
  std::vector<AttentionCase> cases;
  for (uint64_t seed = first_seed; seed < first_seed + count; ++seed) {
    const std::vector<Extra> wanted = extras.value_or(DrawExtras(seed));
    std::vector<Extra> kept;
    for (const Extra extra : wanted) {
      kept.push_back(extra);
      if (!Accepts(DrawShape(seed, kept))) kept.pop_back();
    }
    AttentionCase test = DrawShape(seed, kept);
    if ((kept.empty() && !wanted.empty()) || !Accepts(test)) continue;
    DrawInputs(seed, test);
    cases.push_back(std::move(test));
  }
  return cases;
}

void AttentionTest::ExpectAccurateAndIndependent(std::span<const AttentionCase> cases) {
  const std::vector<Result> fused = Solve(cases);
  for (size_t i = 0; i < cases.size(); ++i) {
    SCOPED_TRACE(Describe(cases[i]));
    ExpectAccurate(cases[i], fused[i]);
    EXPECT_TRUE(SameBits(fused[i], Solve(cases[i])));
  }
}

}  // namespace sidewarp::testing
