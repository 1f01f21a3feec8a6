#include <memory>
#include <utility>

#include "kernels/allocation.h"
#include "kernels/cuda/lookup/lookup.h"
#include "kernels/cuda/wave.cuh"
// The primitives come before the kernel that is written on them.
#include "kernels/wave/lookup/block.h"
#include "kernels/wave/lookup/planner.h"
#include "kernels/wave/lookup/sweep.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::kernels::cuda {
namespace {

namespace lookup = wave::lookup;

// That leaves each thread 64 registers, half of them for rows in flight.
constexpr int kBlocksPerMultiprocessor = 8;

__global__ void __launch_bounds__(lookup::kThreads, kBlocksPerMultiprocessor)
    PoolBags(const __grid_constant__ lookup::Arguments arguments) {
  __shared__ lookup::Shared shared;
  lookup::RunBlock(arguments, shared);
}

__global__ void __launch_bounds__(lookup::kThreads)
    SweepCaches(const __grid_constant__ lookup::SweepArguments arguments) {
  __shared__ lookup::SweepShared shared;
  lookup::SweepSets(arguments, shared);
}

template <class Arguments>
absl::Status Start(const Gpu& gpu, void (*kernel)(Arguments), const Arguments& arguments,
                   int blocks, Stream& stream) {
  SW_RETURN_IF_ERROR(gpu.MakeCurrent());
  void* parameters[] = {const_cast<Arguments*>(&arguments)};
  return ToStatus(cudaLaunchKernel(kernel, blocks, lookup::kThreads, parameters, 0, Native(stream)),
                  "launching a lookup");
}

// Asking also loads the kernel, which its first launch would otherwise wait for.
template <class Arguments>
absl::StatusOr<int> ResidentBlocks(const Gpu& gpu, void (*kernel)(Arguments)) {
  int resident = 0;
  SW_RETURN_IF_ERROR(gpu.MakeCurrent());
  SW_RETURN_IF_ERROR(ToStatus(
      cudaOccupancyMaxActiveBlocksPerMultiprocessor(&resident, kernel, lookup::kThreads, 0),
      "loading the lookup kernel"));
  return resident * gpu.multiprocessors;
}

}  // namespace

absl::StatusOr<std::unique_ptr<LookupKernel>> MakeLookup(const Gpu& gpu) {
  SW_ASSIGN_OR_RETURN(const int resident, ResidentBlocks(gpu, PoolBags));
  SW_RETURN_IF_ERROR(ResidentBlocks(gpu, SweepCaches).status());
  const auto defaults = std::make_unique<lookup::Counters>();
  SW_ASSIGN_OR_RETURN(Allocation memory, gpu.AllocateFilled(sizeof *defaults, defaults.get()));
  auto* const counters = reinterpret_cast<lookup::Counters*>(memory.data());
  auto launch = [gpu, owned = std::move(memory)](const lookup::Arguments& arguments, int blocks,
                                                 Stream& stream) {
    return Start(gpu, PoolBags, arguments, blocks, stream);
  };
  auto sweep = [gpu](const lookup::SweepArguments& arguments, int blocks, Stream& stream) {
    return Start(gpu, SweepCaches, arguments, blocks, stream);
  };
  return lookup::MakeKernel({.wave_size = wave::kWaveSize,
                             .resident_blocks = resident,
                             .counters = counters,
                             .launch = std::move(launch),
                             .sweep = sweep});
}

}  // namespace sidewarp::kernels::cuda
