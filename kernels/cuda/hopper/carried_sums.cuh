// Where a warp's sums of float8 values are kept at float32 accuracy.
#ifndef SIDEWARP_KERNELS_CUDA_HOPPER_CARRIED_SUMS_CUH_
#define SIDEWARP_KERNELS_CUDA_HOPPER_CARRIED_SUMS_CUH_

#include "kernels/cuda/hopper/fragment.cuh"

namespace sidewarp::kernels::cuda::hopper {

// The tensor cores keep only 14 bits of a float8 product's sums and drop the rest, so a long sum
// falls behind and in the end stalls. They therefore start anew after this many tiles, and what
// they have summed is carried on in shared memory.
inline constexpr uint32_t kTilesPerSum = 4;

template <int kDim>
class CarriedSums {
 public:
  static constexpr int kQuads = kDim / 8;  // Of each thread: two sums of each of its rows.
  using Memory = float4[kQuads][kWarpThreads];

  SW_DEVICE explicit CarriedSums(Memory& memory) : memory_(memory) {}

  SW_DEVICE void Clear() const {
#pragma unroll
    for (int quad = 0; quad < kQuads; ++quad) own(quad) = {};
  }

  SW_DEVICE void Add(const Fragment<kDim>& sums) const {
#pragma unroll
    for (int quad = 0; quad < kQuads; ++quad) {
      const float4 old = own(quad);
      const int n = 4 * quad;
      own(quad) = {old.x + sums.values[n], old.y + sums.values[n + 1], old.z + sums.values[n + 2],
                   old.w + sums.values[n + 3]};
    }
    __syncwarp();  // Or the compiler keeps them all in registers for their next reader, and spills.
  }

  SW_DEVICE void ScaleRows(const float (&factors)[kThreadRows]) const {
#pragma unroll 4
    for (int quad = 0; quad < kQuads; ++quad) {
      const float4 old = own(quad);
      own(quad) = {old.x * factors[0], old.y * factors[0], old.z * factors[1], old.w * factors[1]};
    }
  }

  // As Fragment::Pack.
  template <class PackOne>
  SW_DEVICE void Pack(int step, Packed& packed, PackOne pack) const {
#pragma unroll
    for (int n = 0; n < 4; n += 2) {
      const float4 sums = own(2 * step + n / 2);
      packed[n] = pack(sums.x, sums.y, 0);
      packed[n + 1] = pack(sums.z, sums.w, 1);
    }
  }

 private:
  SW_DEVICE float4& own(int quad) const { return memory_[quad][Lane()]; }

  Memory& memory_;
};

}  // namespace sidewarp::kernels::cuda::hopper

#endif  // SIDEWARP_KERNELS_CUDA_HOPPER_CARRIED_SUMS_CUH_
