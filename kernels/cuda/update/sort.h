// CUB's radix sort of 32-bit pairs, on the current device.
#ifndef SIDEWARP_KERNELS_CUDA_UPDATE_SORT_H_
#define SIDEWARP_KERNELS_CUDA_UPDATE_SORT_H_

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>

namespace sidewarp::kernels::cuda {

// If `scratch` is null, it only sets `scratch_bytes`.
cudaError_t SortPairs(void* scratch, size_t& scratch_bytes, const uint32_t* keys,
                      uint32_t* sorted_keys, const uint32_t* values, uint32_t* sorted_values,
                      int count, int key_bits, cudaStream_t stream);

}  // namespace sidewarp::kernels::cuda

#endif  // SIDEWARP_KERNELS_CUDA_UPDATE_SORT_H_
