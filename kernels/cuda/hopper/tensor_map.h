// Describes tensors to the copy engine.
#ifndef SIDEWARP_KERNELS_CUDA_HOPPER_TENSOR_MAP_H_
#define SIDEWARP_KERNELS_CUDA_HOPPER_TENSOR_MAP_H_

#include <cuda.h>

#include <cstddef>
#include <cstdint>

#include "absl/status/statusor.h"
#include "kernels/attention.h"
#include "kernels/page_layout.h"

namespace sidewarp::kernels::cuda::hopper {

// A HeadTensor with its sizes.
struct MappedTensor {
  HeadTensor<const void*> tensor;
  DType dtype;
  int64_t batch;
  int64_t tokens;
  int32_t heads;
  int32_t dim;
  bool packed;
};

// A map's first axis counts bytes, and its boxes are one panel wide.
class TensorMapEncoder {
 public:
  // Finds the driver's encoder through the runtime, so that nothing links to the driver.
  static absl::StatusOr<TensorMapEncoder> Create();

  // A box is `box_tokens` tokens of one head. REQUIRES: no size is 0.
  absl::Status Encode(const MappedTensor& mapped, int box_tokens, CUtensorMap& map) const;

  // The keys and the values of the pages from `first_page` on, for PagedBoxes.
  absl::Status EncodePages(const std::byte* first_page, const PageLayout& layout, CUtensorMap& keys,
                           CUtensorMap& values) const;

 private:
  using Function = decltype(&cuTensorMapEncodeTiled);

  struct Axis {
    int64_t size;
    int64_t stride;  // In bytes.
  };

  explicit TensorMapEncoder(Function encode) : encode_(encode) {}

  // `axes` are those of a TensorOrigin.
  absl::Status Encode(const void* data, size_t row_bytes, const Axis (&axes)[4], int box_tokens,
                      CUtensorMap& map) const;

  Function encode_;
};

}  // namespace sidewarp::kernels::cuda::hopper

#endif  // SIDEWARP_KERNELS_CUDA_HOPPER_TENSOR_MAP_H_
