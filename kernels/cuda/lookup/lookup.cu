#include <array>
#include <cstddef>
#include <memory>
#include <utility>

#include "kernels/allocation.h"
#include "kernels/cuda/driver_launch.h"
#include "kernels/cuda/lookup/lookup.h"
#include "kernels/cuda/wave.cuh"
// The primitives come before the kernel that is written on them.
#include "kernels/wave/lookup/block.h"
#include "kernels/wave/lookup/planner.h"
#include "kernels/wave/lookup/upkeep.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::kernels::cuda {
namespace {

namespace lookup = wave::lookup;

// That leaves each thread 64 registers, half of them for rows in flight.
constexpr int kBlocksPerMultiprocessor = 8;

template <int kVariant>
__global__ void __launch_bounds__(lookup::kThreads, kBlocksPerMultiprocessor)
    PoolBags(const __grid_constant__ lookup::Arguments arguments) {
  __shared__ lookup::Shared shared;
  lookup::RunBlock<kVariant>(arguments, shared);
}

__global__ void __launch_bounds__(lookup::kThreads)
    KeepCaches(const __grid_constant__ lookup::UpkeepArguments arguments) {
  __shared__ lookup::UpkeepShared shared;
  lookup::RunUpkeep(arguments, shared);
}

class LoadedKernel {
 public:
  // Loads it now, which its first launch would otherwise wait for.
  template <class Arguments>
  absl::Status Load(const Gpu& gpu, void (*kernel)(Arguments)) {
    constexpr char kLoading[] = "loading the lookup kernels";
    gpu_ = gpu;
    SW_RETURN_IF_ERROR(gpu.MakeCurrent());
    SW_ASSIGN_OR_RETURN(launch_, DriverLaunch::Create());
    SW_RETURN_IF_ERROR(ToStatus(
        cudaOccupancyMaxActiveBlocksPerMultiprocessor(&resident_, kernel, lookup::kThreads, 0),
        kLoading));
    return ToStatus(cudaGetFuncBySymbol(&function_, reinterpret_cast<const void*>(kernel)),
                    kLoading);
  }

  int resident_blocks() const { return resident_ * gpu_.multiprocessors; }

  template <class Arguments>
  absl::Status Start(const Arguments& arguments, size_t used_bytes, int blocks,
                     Stream& stream) const {
    SW_RETURN_IF_ERROR(gpu_.MakeCurrent());
    const CUlaunchConfig config = {.gridDimX = static_cast<unsigned>(blocks),
                                   .gridDimY = 1,
                                   .gridDimZ = 1,
                                   .blockDimX = lookup::kThreads,
                                   .blockDimY = 1,
                                   .blockDimZ = 1,
                                   .hStream = Native(stream)};
    return launch_(config, function_, arguments, used_bytes, "launching a lookup");
  }

 private:
  Gpu gpu_;
  DriverLaunch launch_;
  CUfunction function_ = nullptr;
  int resident_ = 0;
};

template <int... kVariants>
constexpr auto EveryPoolBags(std::integer_sequence<int, kVariants...>) {
  return std::array{&PoolBags<kVariants>...};
}

}  // namespace

absl::StatusOr<std::unique_ptr<LookupKernel>> MakeLookup(const Gpu& gpu) {
  const auto kernels =
      EveryPoolBags(std::make_integer_sequence<int, lookup::kGeneralVariant + 1>());
  std::array<LoadedKernel, lookup::kGeneralVariant + 1> variants;
  for (size_t i = 0; i < variants.size(); ++i)
    SW_RETURN_IF_ERROR(variants[i].Load(gpu, kernels[i]));
  LoadedKernel keeper;
  SW_RETURN_IF_ERROR(keeper.Load(gpu, KeepCaches));
  const auto defaults = std::make_unique<lookup::Counters>();
  SW_ASSIGN_OR_RETURN(Allocation memory, gpu.AllocateFilled(sizeof *defaults, defaults.get()));
  auto* const counters = reinterpret_cast<lookup::Counters*>(memory.data());
  auto launch = [variants, owned = std::move(memory)](
                    int variant, const lookup::Arguments& arguments, int blocks, Stream& stream) {
    const size_t inline_bytes = arguments.plan == nullptr ? arguments.plan_bytes : 0;
    return variants[variant].Start(
        arguments, offsetof(lookup::Arguments, inline_plan) + inline_bytes, blocks, stream);
  };
  auto upkeep = [keeper](const lookup::UpkeepArguments& arguments, int blocks, Stream& stream) {
    return keeper.Start(arguments, sizeof arguments, blocks, stream);
  };
  return lookup::MakeKernel({.wave_size = wave::kWaveSize,
                             .resident_blocks = variants.back().resident_blocks(),
                             .counters = counters,
                             .launch = std::move(launch),
                             .upkeep = upkeep});
}

}  // namespace sidewarp::kernels::cuda
