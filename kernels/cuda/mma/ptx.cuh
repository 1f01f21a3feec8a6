// The primitives of the mma.sync kernel on NVIDIA GPUs.
#ifndef SIDEWARP_KERNELS_CUDA_MMA_PTX_CUH_
#define SIDEWARP_KERNELS_CUDA_MMA_PTX_CUH_
#include "kernels/cuda/wave.cuh"
// The wave's primitives come first.
#include "kernels/cuda/mma/primitives.h"

namespace sidewarp::kernels::mma {

SW_WAVE_FN uint32_t SharedAddress(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

SW_WAVE_FN void CopyAsync(void* shared, const void* global, int bytes) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
               :
               : "r"(SharedAddress(shared)), "l"(global), "r"(bytes));
}

SW_WAVE_FN void CopyAsyncIf(bool wanted, void* shared, const void* global, bool zeros) {
  asm volatile(
      "{ .reg .pred wanted, zeros;\n"
      "setp.ne.u32 wanted, %0, 0;\n"
      "setp.ne.u32 zeros, %3, 0;\n"
      "@wanted cp.async.cg.shared.global [%1], [%2], 16, zeros; }"
      :
      : "r"(wanted ? 1 : 0), "r"(SharedAddress(shared)), "l"(global), "r"(zeros ? 1 : 0));
}

SW_WAVE_FN void CommitCopies() { asm volatile("cp.async.commit_group;"); }

template <int kPending>
SW_WAVE_FN void WaitForCopies() {
  asm volatile("cp.async.wait_group %0;" : : "n"(kPending) : "memory");
}

SW_WAVE_FN void WaitForEarlierLaunch() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" : : : "memory");
#endif
}

SW_WAVE_FN void StoreGlobal(void* global, WordPair pair) {
  asm volatile("st.global.v2.b32 [%0], {%1, %2};"
               :
               : "l"(global), "r"(pair.at[0]), "r"(pair.at[1]));
}

SW_WAVE_FN uint32_t ReleaseAndCount(uint32_t* counter) {
  uint32_t old;
  asm volatile("atom.acq_rel.gpu.global.add.u32 %0, [%1], 1;"
               : "=r"(old)
               : "l"(counter)
               : "memory");
  return old;
}

SW_WAVE_FN wave::Quad LoadCoherent(const wave::Quad* from) {
  wave::Quad quad;
  asm volatile("ld.relaxed.gpu.v4.f32 {%0, %1, %2, %3}, [%4];"
               : "=f"(quad.at[0]), "=f"(quad.at[1]), "=f"(quad.at[2]), "=f"(quad.at[3])
               : "l"(from));
  return quad;
}

// The barrier's own release would wait for all writes to device memory, for 0.4 microseconds.
SW_WAVE_FN void ClusterBarrier() {
#if __CUDA_ARCH__ >= 900
  asm volatile(
      "fence.release.sync_restrict::shared::cta.cluster;\n"
      "barrier.cluster.arrive.relaxed;\n"
      "barrier.cluster.wait;"
      :
      :
      : "memory");
#endif
}

template <class T>
SW_WAVE_FN const T* InClusterBlock(const T* shared, [[maybe_unused]] int rank) {
#if __CUDA_ARCH__ >= 900
  asm("mapa.u64 %0, %0, %1;" : "+l"(shared) : "r"(rank));
#endif
  return shared;
}

SW_WAVE_FN bool AnyInBlock(bool vote) { return __syncthreads_or(vote ? 1 : 0) != 0; }

SW_WAVE_FN uint32_t Shuffle(uint32_t value, int from_lane) {
  return __shfl_sync(~0U, value, from_lane);
}

SW_WAVE_FN Words LoadMatrices(const void* shared_row) {
  Words words;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words.at[0]), "=r"(words.at[1]), "=r"(words.at[2]), "=r"(words.at[3])
               : "r"(SharedAddress(shared_row)));
  return words;
}

SW_WAVE_FN Words LoadMatricesTransposed(const void* shared_row) {
  Words words;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words.at[0]), "=r"(words.at[1]), "=r"(words.at[2]), "=r"(words.at[3])
               : "r"(SharedAddress(shared_row)));
  return words;
}

template <DType kType>
SW_WAVE_FN void Mma(float (&c)[4], const Words& a, uint32_t b0, uint32_t b1) {
#define SW_MMA(type)                                                                  \
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
               ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                       \
               : "r"(a.at[0]), "r"(a.at[1]), "r"(a.at[2]), "r"(a.at[3]), "r"(b0), "r"(b1))
  if constexpr (kType == DType::kBFloat16) {
    SW_MMA("bf16");
  } else {
    static_assert(kType == DType::kFloat16);
    SW_MMA("f16");
  }
#undef SW_MMA
}

SW_WAVE_FN uint32_t PermuteBytes(uint32_t word, uint32_t selector) {
  return __byte_perm(word, 0, selector);
}

SW_WAVE_FN uint32_t MultiplyFloat16(uint32_t pair, uint32_t by_pair) {
  uint32_t product;
  asm("mul.f16x2 %0, %1, %2;" : "=r"(product) : "r"(pair), "r"(by_pair));
  return product;
}

SW_WAVE_FN WordPair WidenFloat8(uint32_t four) {
#if __CUDA_ARCH__ >= 890
  WordPair pairs;
  asm("{ .reg .b16 low, high;\n"
      "mov.b32 {low, high}, %2;\n"
      "cvt.rn.f16x2.e4m3x2 %0, low;\n"
      "cvt.rn.f16x2.e4m3x2 %1, high; }"
      : "=r"(pairs.at[0]), "=r"(pairs.at[1])
      : "r"(four));
  return pairs;
#else
  return WidenFloat8ByShifts(four);
#endif
}

SW_WAVE_FN float Exp2(float x) {
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
  return power;
}

SW_WAVE_FN uint32_t BitsOf(float x) { return __float_as_uint(x); }

}  // namespace sidewarp::kernels::mma

#endif  // SIDEWARP_KERNELS_CUDA_MMA_PTX_CUH_
