// The compiled kernels, as host code sees them.
#ifndef SIDEWARP_KERNELS_CUDA_HOPPER_KERNEL_H_
#define SIDEWARP_KERNELS_CUDA_HOPPER_KERNEL_H_

#include <cstddef>

#include "sidewarp/dtype.h"

namespace sidewarp::kernels::cuda::hopper {

struct CompiledKernel {
  const void* function;  // Takes one LaunchParameters.
  int threads;
  int shared_bytes;
};

// REQUIRES: `tiling` is an index into kTilings, and `dtype` a float type of its element size.
CompiledKernel KernelFor(DType dtype, size_t tiling);

}  // namespace sidewarp::kernels::cuda::hopper

#endif  // SIDEWARP_KERNELS_CUDA_HOPPER_KERNEL_H_
