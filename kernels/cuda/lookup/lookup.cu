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

}  // namespace

absl::StatusOr<std::unique_ptr<LookupKernel>> MakeLookup(const Gpu& gpu) {
  // Asking also loads the kernel, which the first launch would otherwise wait for.
  int resident = 0;
  SW_RETURN_IF_ERROR(gpu.MakeCurrent());
  SW_RETURN_IF_ERROR(ToStatus(
      cudaOccupancyMaxActiveBlocksPerMultiprocessor(&resident, PoolBags, lookup::kThreads, 0),
      "loading the lookup kernel"));

  const auto launch = [gpu](const lookup::Arguments& arguments, int blocks, Stream& stream) {
    SW_RETURN_IF_ERROR(gpu.MakeCurrent());
    void* parameters[] = {const_cast<lookup::Arguments*>(&arguments)};
    return ToStatus(
        cudaLaunchKernel(PoolBags, blocks, lookup::kThreads, parameters, 0, Native(stream)),
        "launching a lookup");
  };
  return lookup::MakeKernel({.wave_size = wave::kWaveSize,
                             .resident_blocks = resident * gpu.multiprocessors,
                             .launch = launch});
}

}  // namespace sidewarp::kernels::cuda
