#include "kernels/cuda/hopper/launcher.h"

#include <algorithm>
#include <cstring>

#include "kernels/cuda/hopper/kernel.h"
#include "kernels/cuda/plan_upload.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::kernels::cuda::hopper {
namespace {

// Also loads the kernels, which would otherwise delay their first launch.
absl::Status GrantSharedMemory() {
  for (const DType dtype : {DType::kFloat16, DType::kBFloat16, DType::kFloat8E4M3}) {
    for (size_t tiling = 0; tiling < kTilings.size(); ++tiling) {
      if (std::cmp_not_equal(SizeOf(dtype), kTilings[tiling].element_bytes)) continue;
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

absl::StatusOr<Launcher> Launcher::Create(const Gpu& gpu) {
  SW_RETURN_IF_ERROR(gpu.MakeCurrent());
  SW_RETURN_IF_ERROR(GrantSharedMemory());
  SW_ASSIGN_OR_RETURN(const auto encoder, TensorMapEncoder::Create());
  SW_ASSIGN_OR_RETURN(Allocation tickets, gpu.AllocateFilled(sizeof(*LaunchParameters::tickets)));
  return Launcher(gpu, encoder, std::move(tickets));
}

absl::Status Launcher::Launch(std::span<const Task> tasks, size_t tiling, const PlanMemory& memory,
                              Stream& stream) const {
  SW_RETURN_IF_ERROR(gpu_.MakeCurrent());
  // Each half of the L2 cache keeps its own copy of a band, and two bands overlap in time.
  const Plan plan = WritePlan(tasks, tiling, /*band_bytes=*/gpu_.l2_bytes / 4, memory.host);
  for (size_t i = 0; i < tasks.size(); ++i) {
    SW_RETURN_IF_ERROR(MapTensors(tasks[i], kTilings[tiling], plan.requests[i]));
  }

  const Deal deal = DealItems(plan, kTilings[tiling], gpu_.multiprocessors);
  LaunchParameters launch = {.requests = static_cast<int32_t>(plan.requests.size()),
                             .segments = static_cast<int32_t>(plan.segments.size()),
                             .deal = deal,
                             .tickets = reinterpret_cast<unsigned long long*>(tickets_.data()),
                             .paged = tasks.front().paged != nullptr};
  if (plan.bytes <= sizeof(launch.small_plan)) {
    std::memcpy(launch.small_plan, memory.host, plan.bytes);
  } else {
    SW_RETURN_IF_ERROR(UploadPlan(memory.device, memory.host, plan.bytes, stream));
    launch.large_plan = memory.device;
  }
  const CompiledKernel kernel = KernelFor(tasks.front().problem.dtype, tiling);
  const auto blocks = static_cast<unsigned>(std::min<int64_t>(deal.draws, gpu_.multiprocessors));
  void* arguments[] = {&launch};
  return ToStatus(cudaLaunchKernel(kernel.function, blocks, kernel.threads, arguments,
                                   kernel.shared_bytes, Native(stream)),
                  "launching attention");
}

absl::Status Launcher::MapTensors(const Task& task, const Tiling& tiling, Request& request) const {
  const AttentionProblem& problem = task.problem;
  const bool packed = problem.packed();
  const MappedTensor q = {problem.q,     problem.dtype,    problem.batch, problem.queries,
                          problem.heads, problem.head_dim, packed};
  const MappedTensor k = {problem.k,        problem.dtype,    problem.batch, problem.keys,
                          problem.kv_heads, problem.head_dim, packed};
  MappedTensor v = k;
  MappedTensor out = q;
  v.tensor = problem.v;
  out.tensor = {problem.out.data, problem.out.batch_stride, problem.out.token_stride,
                problem.out.head_stride};
  out.dtype = problem.out_dtype();
  v.dim = out.dim = problem.value_dim;
  SW_RETURN_IF_ERROR(encoder_.Encode(q, kGroupQueries, request.q));
  SW_RETURN_IF_ERROR(encoder_.Encode(out, kWarpQueries, request.out));
  if (task.paged != nullptr) {
    const std::byte* first_page = task.paged->pool + request.paging.first_page * kPageBytes;
    return encoder_.EncodePages(first_page, task.paged->layout, request.k, request.v);
  }
  // A map cannot be empty. With no keys every tile lies outside the map, so any tensor will do.
  SW_RETURN_IF_ERROR(encoder_.Encode(problem.keys > 0 ? k : q, tiling.tile_keys, request.k));
  return encoder_.Encode(problem.keys > 0 ? v : q, tiling.tile_keys, request.v);
}

}  // namespace sidewarp::kernels::cuda::hopper
