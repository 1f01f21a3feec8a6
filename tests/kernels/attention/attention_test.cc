#include "tests/kernels/attention/attention_test.h"

#include <map>
#include <utility>

#include "tests/kernels/attention/placement.h"

namespace sidewarp::testing {

using kernels::AttentionProblem;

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
    SW_RETURN_IF_ERROR(kernel.Check(placed.placement.problem()));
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

std::vector<AttentionCase> Draw(uint64_t first_seed, int count,
                                const std::optional<std::vector<Extra>>& extras) {
  std::vector<AttentionCase> cases;
  for (uint64_t seed = first_seed; seed < first_seed + count; ++seed) {
    DrawInputs(seed, cases.emplace_back(DrawShape(seed, extras.value_or(DrawExtras(seed)))));
  }
  return cases;
}

void AttentionTest::SetUp() {
  DeviceTest::SetUp();
  if (IsSkipped() || HasFatalFailure()) return;
  runner_ = kernels::BlockingRunner::Create(device()).value();
}

std::vector<Result> AttentionTest::Solve(std::span<const AttentionCase> cases) {
  return SolveFused(device().attention(), *runner_, cases).value();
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
