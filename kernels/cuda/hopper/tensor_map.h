// Describes tensors to the copy engine.
#ifndef SIDEWARP_KERNELS_CUDA_HOPPER_TENSOR_MAP_H_
#define SIDEWARP_KERNELS_CUDA_HOPPER_TENSOR_MAP_H_

#include <cuda.h>

#include <cstdint>

#include "absl/status/statusor.h"
#include "kernels/attention.h"

namespace sidewarp::kernels::cuda::hopper {

// A HeadTensor of 16-bit elements, with its sizes.
struct MappedTensor {
  HeadTensor<const void*> tensor;
  int64_t batch;
  int64_t tokens;
  int32_t heads;
  int32_t dim;
  bool packed;
};

class TensorMapEncoder {
 public:
  // Finds the driver's encoder through the runtime, so that nothing links to the driver.
  static absl::StatusOr<TensorMapEncoder> Create();

  // A box is `box_tokens` tokens of one head, and one panel wide. REQUIRES: no size is 0.
  absl::Status Encode(const MappedTensor& mapped, int box_tokens, CUtensorMap& map) const;

 private:
  using Function = decltype(&cuTensorMapEncodeTiled);

  explicit TensorMapEncoder(Function encode) : encode_(encode) {}

  Function encode_;
};

}  // namespace sidewarp::kernels::cuda::hopper

#endif  // SIDEWARP_KERNELS_CUDA_HOPPER_TENSOR_MAP_H_
