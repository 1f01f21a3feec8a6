// The few instructions that the kernel needs and C++ lacks, one to a function.
#ifndef SIDEWARP_KERNELS_CUDA_HOPPER_PTX_CUH_
#define SIDEWARP_KERNELS_CUDA_HOPPER_PTX_CUH_

#include <cuda.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include <cstdint>
#include <type_traits>

#include "kernels/cuda/hopper/work.h"

#define SW_DEVICE __device__ __forceinline__

namespace sidewarp::kernels::cuda::hopper {

inline constexpr int kWarpThreads = 32;
inline constexpr int kGroupWarps = 4;
inline constexpr int kGroupThreads = kGroupWarps * kWarpThreads;
inline constexpr uint32_t kAllLanes = 0xFFFFFFFF;

SW_DEVICE int Lane() { return static_cast<int>(threadIdx.x % kWarpThreads); }

// Tells the compiler that all lanes hold the same value, so that it can use uniform registers.
SW_DEVICE int Uniform(int value) { return __shfl_sync(kAllLanes, value, 0); }

// Keeps the compiler from computing ahead of time, and holding in registers, what depends on
// `value`.
SW_DEVICE int Opaque(int value) {
  asm volatile("" : "+r"(value));
  return value;
}

// True in one lane of a converged warp, the same one each time.
SW_DEVICE bool ElectLane() {
  uint32_t elected;
  asm volatile("{.reg .pred p; elect.sync _|p, 0xFFFFFFFF; selp.u32 %0, 1, 0, p;}" : "=r"(elected));
  return elected != 0;
}

SW_DEVICE uint32_t SharedAddress(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

template <int kRegisters>
SW_DEVICE void ShrinkRegisters() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

template <int kRegisters>
SW_DEVICE void GrowRegisters() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

SW_DEVICE void NamedBarrierSync(int id, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

SW_DEVICE void NamedBarrierArrive(int id, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

// An mbarrier. A phase ends once all its arrivals and all its expected bytes are in.
class Barrier {
 public:
  SW_DEVICE void Init(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address()), "r"(arrivals));
  }

  SW_DEVICE void Arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address()) : "memory");
  }

  SW_DEVICE void ArriveExpecting(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address()),
                 "r"(bytes)
                 : "memory");
  }

  // Waits for the end of phase number `phase`, of which only the parity counts. Phase -1 has ended.
  SW_DEVICE void Wait(uint32_t phase) {
#ifdef SIDEWARP_BOUNDED_WAITS
    for (const int64_t start = clock64(); !TryWait(phase);) {
      if (clock64() - start > int64_t{1} << 32) __trap();
    }
#else
    while (!TryWait(phase)) {
    }
#endif
  }

  SW_DEVICE uint32_t address() const { return SharedAddress(&state_); }

 private:
  SW_DEVICE bool TryWait(uint32_t phase) {
    uint32_t ended;
    asm volatile(
        "{.reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, "
        "p;}"
        : "=r"(ended)
        : "r"(address()), "r"(phase & 1)
        : "memory");
    return ended != 0;
  }

  uint64_t state_;
};

// Orders the writes to shared memory that this thread has seen before the accesses of the copy
// engine and of the tensor cores.
SW_DEVICE void FenceForCopyEngine() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// The copy engine caches tensor maps by address. This drops what an earlier launch left there.
SW_DEVICE void AcquireTensorMap(const CUtensorMap& map) {
  asm volatile("fence.proxy.tensormap::generic.acquire.sys [%0], 128;" ::"l"(&map) : "memory");
}

SW_DEVICE void PrefetchTensorMap(const CUtensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

// Elements outside the tensor arrive as zeros, and count towards the barrier's bytes.
SW_DEVICE void LoadBox(void* to, const CUtensorMap& map, int byte, TensorOrigin at,
                       Barrier& barrier) {
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3, %4, %5, %6}], [%7];" ::"r"(SharedAddress(to)),
      "l"(&map), "r"(byte), "r"(at.token), "r"(at.head), "r"(at.batch), "r"(at.rewind),
      "r"(barrier.address())
      : "memory");
}

// Elements outside the tensor are dropped.
SW_DEVICE void StoreBox(const void* from, const CUtensorMap& map, int byte, TensorOrigin at) {
  asm volatile(
      "cp.async.bulk.tensor.5d.global.shared::cta.bulk_group"
      " [%1, {%2, %3, %4, %5, %6}], [%0];" ::"r"(SharedAddress(from)),
      "l"(&map), "r"(byte), "r"(at.token), "r"(at.head), "r"(at.batch), "r"(at.rewind)
      : "memory");
}

// Until this thread's stores have read their shared memory.
SW_DEVICE void WaitForStoreReads() {
  asm volatile("cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;" ::: "memory");
}

// Four 8 x 8 matrices of 16-bit elements. Lane i gives the address of row i % 8 of matrix i / 8.
SW_DEVICE void StoreMatrices(const uint32_t (&from)[4], uint32_t address) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%4], {%0, %1, %2, %3};" ::"r"(from[0]),
               "r"(from[1]), "r"(from[2]), "r"(from[3]), "r"(address)
               : "memory");
}

// Likewise, each of them transposed.
SW_DEVICE void LoadTransposed(uint32_t (&to)[4], uint32_t address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(address)
               : "memory");
}

SW_DEVICE float Exp2(float x) {
  float y;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}

SW_DEVICE float Reciprocal(float x) {
  float y;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}

// Rounds to nearest even.
template <class Element>
SW_DEVICE uint32_t PackPair(float low, float high) {
  uint32_t pair;
  // NOLINTNEXTLINE(bugprone-branch-clone): the check does not read asm.
  if constexpr (std::is_same_v<Element, __half>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
}

// Likewise to float16, but makes negative numbers 0. A NaN becomes 0x7FFF.
SW_DEVICE uint32_t PackPositive(float low, float high) {
  uint32_t pair;
  asm("cvt.rn.relu.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

}  // namespace sidewarp::kernels::cuda::hopper

#endif  // SIDEWARP_KERNELS_CUDA_HOPPER_PTX_CUH_
