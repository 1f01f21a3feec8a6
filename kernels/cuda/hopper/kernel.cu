#include <utility>

#include "kernels/cuda/hopper/consumer.cuh"
#include "kernels/cuda/hopper/float8_consumer.cuh"
#include "kernels/cuda/hopper/kernel.h"
#include "kernels/cuda/hopper/producer.cuh"

namespace sidewarp::kernels::cuda::hopper {
namespace {

constexpr int kMaxSharedBytes = 227 << 10;

constexpr int ThreadsOf(const Tiling& tiling) { return (1 + tiling.consumers) * kGroupThreads; }

// One block to a multiprocessor. Its first warpgroup moves tiles, and gives its registers to the
// others.
template <class Element, size_t kIndex>
__global__ void __launch_bounds__(ThreadsOf(kTilings[kIndex]), 1)
    Attention(const __grid_constant__ LaunchParameters launch) {
  constexpr Tiling kTiling = kTilings[kIndex];
  static_assert(sizeof(BlockMemory<kTiling>) <= kMaxSharedBytes);
  static_assert(kTiling.consumers == 2 || kTiling.consumers == 3, "see the registers below");

  extern __shared__ __align__(1024) std::byte shared_bytes[];
  // Or the address is read anew from a slow special register in every step.
  void* const base =
      __cvta_shared_to_generic(Uniform(static_cast<int>(SharedAddress(shared_bytes))));
  auto& memory = *static_cast<BlockMemory<kTiling>*>(base);
  if (threadIdx.x == 0) memory.InitBarriers();
  __syncthreads();

  const int warp = Uniform(static_cast<int>(threadIdx.x / kWarpThreads));
  if (warp < kGroupWarps) {
    ShrinkRegisters<kTiling.consumers == 2 ? 40 : 32>();
    Produce(launch, memory, warp);
  } else {
    GrowRegisters<kTiling.consumers == 2 ? 232 : 160>();
    if constexpr (kTiling.float8()) {
      Float8Consumer<kTiling>(memory, warp - kGroupWarps).Run();
    } else {
      Consumer<Element, kTiling>(memory, warp - kGroupWarps).Run();
    }
  }
}

template <size_t kIndex>
CompiledKernel CompiledFor(DType dtype) {
  void (*function)(LaunchParameters) = nullptr;
  if constexpr (kTilings[kIndex].float8()) {
    function = Attention<__nv_fp8_e4m3, kIndex>;
  } else {
    function =
        dtype == DType::kFloat16 ? Attention<__half, kIndex> : Attention<__nv_bfloat16, kIndex>;
  }
  return {.function = reinterpret_cast<const void*>(function),
          .threads = ThreadsOf(kTilings[kIndex]),
          .shared_bytes = sizeof(BlockMemory<kTilings[kIndex]>)};
}

template <size_t... kIndices>
CompiledKernel Choose(DType dtype, size_t tiling, std::index_sequence<kIndices...>) {
  return std::array{&CompiledFor<kIndices>...}[tiling](dtype);
}

}  // namespace

CompiledKernel KernelFor(DType dtype, size_t tiling) {
  return Choose(dtype, tiling, std::make_index_sequence<kTilings.size()>());
}

}  // namespace sidewarp::kernels::cuda::hopper
