#include <cub/device/device_radix_sort.cuh>

#include "kernels/cuda/update/sort.h"

namespace sidewarp::kernels::cuda {

cudaError_t SortPairs(void* scratch, size_t& scratch_bytes, const uint32_t* keys,
                      uint32_t* sorted_keys, const uint32_t* values, uint32_t* sorted_values,
                      int count, int key_bits, cudaStream_t stream) {
  return cub::DeviceRadixSort::SortPairs(scratch, scratch_bytes, keys, sorted_keys, values,
                                         sorted_values, count, /*begin_bit=*/0, key_bits, stream);
}

}  // namespace sidewarp::kernels::cuda
