#include <memory>
#include <utility>

#include "kernels/allocation.h"
#include "kernels/cuda/lookup/lookup.h"
#include "kernels/cuda/wave.cuh"
// The primitives come before the kernel that is written on them.
#include "kernels/wave/lookup/block.h"
#include "kernels/wave/lookup/planner.h"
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

absl::StatusOr<Allocation> MakeCounters() {
  const auto defaults = std::make_unique<lookup::Counters>();
  const size_t bytes = sizeof(lookup::Counters);
  constexpr char kWhat[] = "setting up the lookup kernel";
  void* data = nullptr;
  SW_RETURN_IF_ERROR(ToStatus(cudaMalloc(&data, bytes), kWhat));
  Allocation counters(data, bytes, [data] { ToStatus(cudaFree(data), "cudaFree").IgnoreError(); });
  SW_RETURN_IF_ERROR(ToStatus(cudaMemcpy(data, defaults.get(), bytes, cudaMemcpyDefault), kWhat));
  // The copy may still be on its way, and the launches' streams do not wait for it.
  SW_RETURN_IF_ERROR(ToStatus(cudaStreamSynchronize(nullptr), kWhat));
  return counters;
}

}  // namespace

absl::StatusOr<std::unique_ptr<LookupKernel>> MakeLookup(const Gpu& gpu) {
  // Asking also loads the kernel, which the first launch would otherwise wait for.
  int resident = 0;
  SW_RETURN_IF_ERROR(gpu.MakeCurrent());
  SW_RETURN_IF_ERROR(ToStatus(
      cudaOccupancyMaxActiveBlocksPerMultiprocessor(&resident, PoolBags, lookup::kThreads, 0),
      "loading the lookup kernel"));

  SW_ASSIGN_OR_RETURN(Allocation memory, MakeCounters());
  auto* const counters = reinterpret_cast<lookup::Counters*>(memory.data());
  auto launch = [gpu, owned = std::move(memory)](const lookup::Arguments& arguments, int blocks,
                                                 Stream& stream) {
    SW_RETURN_IF_ERROR(gpu.MakeCurrent());
    void* parameters[] = {const_cast<lookup::Arguments*>(&arguments)};
    return ToStatus(
        cudaLaunchKernel(PoolBags, blocks, lookup::kThreads, parameters, 0, Native(stream)),
        "launching a lookup");
  };
  return lookup::MakeKernel({.wave_size = wave::kWaveSize,
                             .resident_blocks = resident * gpu.multiprocessors,
                             .counters = counters,
                             .launch = std::move(launch)});
}

}  // namespace sidewarp::kernels::cuda
