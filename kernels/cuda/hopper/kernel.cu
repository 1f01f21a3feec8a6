#include <utility>

#include "kernels/cuda/hopper/consumer.cuh"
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
    Consumer<Element, kTiling>(memory, warp - kGroupWarps).Run();
  }
}

template <class Element, size_t... kIndices>
CompiledKernel Choose(size_t tiling, std::index_sequence<kIndices...>) {
  const CompiledKernel kernels[] = {
      {.function = reinterpret_cast<const void*>(&Attention<Element, kIndices>),
       .threads = ThreadsOf(kTilings[kIndices]),
       .shared_bytes = sizeof(BlockMemory<kTilings[kIndices]>)}...};
  return kernels[tiling];
}

}  // namespace

CompiledKernel KernelFor(DType dtype, size_t tiling) {
  constexpr auto kIndices = std::make_index_sequence<kTilings.size()>();
  return dtype == DType::kFloat16 ? Choose<__half>(tiling, kIndices)
                                  : Choose<__nv_bfloat16>(tiling, kIndices);
}

}  // namespace sidewarp::kernels::cuda::hopper
