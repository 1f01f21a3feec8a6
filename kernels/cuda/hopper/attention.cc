#include "kernels/cuda/hopper/attention.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "kernels/allocation.h"
#include "kernels/cuda/hopper/kernel.h"
#include "kernels/cuda/hopper/limits.h"
#include "kernels/cuda/hopper/planner.h"
#include "kernels/cuda/hopper/tensor_map.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::kernels::cuda {
namespace hopper {
namespace {

class HopperAttention final : public AttentionKernel {
 public:
  HopperAttention(const Gpu& gpu, TensorMapEncoder encoder, Allocation tickets)
      : gpu_(gpu), encoder_(encoder), tickets_(std::move(tickets)) {}

  absl::Status Check(const AttentionProblem& problem) const override {
    return CheckLimits(problem);
  }

  uint32_t ClassOf(const AttentionProblem& problem) const override {
    return TilingOf(problem) << 8 | static_cast<uint32_t>(problem.dtype);
  }

  size_t PlanBytes(const AttentionProblem& problem) const override { return PlanBytesOf(problem); }

  absl::Status Launch(std::span<const AttentionProblem* const> problems, const PlanMemory& plan,
                      Stream& stream) override {
    SW_RETURN_IF_ERROR(gpu_.MakeCurrent());
    const size_t tiling = TilingOf(*problems.front());
    auto* requests = reinterpret_cast<Request*>(plan.host);
    for (size_t i = 0; i < problems.size(); ++i) {
      DescribeRequest(*problems[i], requests[i]);
      SW_RETURN_IF_ERROR(MapTensors(*problems[i], kTilings[tiling], requests[i]));
    }
    // Each half of the L2 cache keeps its own copy of a band, and two bands overlap in time.
    const int64_t band_bytes = gpu_.l2_bytes / 4;
    const std::span<const Segment> segments =
        PlanSegments(problems, kTilings[tiling], band_bytes,
                     reinterpret_cast<Segment*>(requests + problems.size()));

    LaunchParameters launch = {.requests = static_cast<int32_t>(problems.size()),
                               .segments = static_cast<int32_t>(segments.size()),
                               .items = segments.back().end_item,
                               .tickets = reinterpret_cast<unsigned long long*>(tickets_.data())};
    const size_t plan_bytes = problems.size() * sizeof(Request) + segments.size_bytes();
    if (plan_bytes <= sizeof(launch.small_plan)) {
      std::memcpy(launch.small_plan, plan.host, plan_bytes);
    } else {
      SW_RETURN_IF_ERROR(stream.Copy(plan.device, plan.host, plan_bytes));
      launch.large_plan = plan.device;
    }
    const CompiledKernel kernel = KernelFor(problems.front()->dtype, tiling);
    const auto blocks =
        static_cast<unsigned>(std::min<int64_t>(launch.items, gpu_.multiprocessors));
    void* arguments[] = {&launch};
    return ToStatus(cudaLaunchKernel(kernel.function, blocks, kernel.threads, arguments,
                                     kernel.shared_bytes, Native(stream)),
                    "launching attention");
  }

 private:
  absl::Status MapTensors(const AttentionProblem& problem, const Tiling& tiling,
                          Request& request) const {
    const bool packed = problem.packed();
    const MappedTensor q = {problem.q,     problem.batch,    problem.queries,
                            problem.heads, problem.head_dim, packed};
    const MappedTensor k = {problem.k,        problem.batch,    problem.keys,
                            problem.kv_heads, problem.head_dim, packed};
    MappedTensor v = k;
    MappedTensor out = q;
    v.tensor = problem.v;
    out.tensor = {problem.out.data, problem.out.batch_stride, problem.out.token_stride,
                  problem.out.head_stride};
    v.dim = out.dim = problem.value_dim;
    SW_RETURN_IF_ERROR(encoder_.Encode(q, kGroupQueries, request.q));
    // A map cannot be empty. With no keys every tile lies outside the map, so any tensor will do.
    SW_RETURN_IF_ERROR(encoder_.Encode(problem.keys > 0 ? k : q, tiling.tile_keys, request.k));
    SW_RETURN_IF_ERROR(encoder_.Encode(problem.keys > 0 ? v : q, tiling.tile_keys, request.v));
    return encoder_.Encode(out, kWarpQueries, request.out);
  }

  const Gpu gpu_;
  const TensorMapEncoder encoder_;
  const Allocation tickets_;  // One counter serves all launches, as they run one after another.
};

// Also loads the kernels, which would otherwise delay their first launch.
absl::Status GrantSharedMemory() {
  for (const DType dtype : {DType::kFloat16, DType::kBFloat16}) {
    for (size_t tiling = 0; tiling < kTilings.size(); ++tiling) {
      const CompiledKernel kernel = KernelFor(dtype, tiling);
      SW_RETURN_IF_ERROR(ToStatus(
          cudaFuncSetAttribute(kernel.function, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               kernel.shared_bytes),
          "loading the attention kernels"));
    }
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace hopper

absl::StatusOr<std::unique_ptr<AttentionKernel>> MakeHopperAttention(const Gpu& gpu) {
  SW_RETURN_IF_ERROR(gpu.MakeCurrent());
  SW_RETURN_IF_ERROR(hopper::GrantSharedMemory());
  SW_ASSIGN_OR_RETURN(const auto encoder, hopper::TensorMapEncoder::Create());
  SW_ASSIGN_OR_RETURN(Allocation tickets,
                      gpu.AllocateFilled(sizeof(*hopper::LaunchParameters::tickets)));
  return std::make_unique<hopper::HopperAttention>(gpu, encoder, std::move(tickets));
}

}  // namespace sidewarp::kernels::cuda
