#include "kernels/cuda/hopper/tensor_map.h"

#include "absl/strings/str_cat.h"
#include "kernels/cuda/hopper/plan.h"
#include "kernels/cuda/hopper/tiling.h"
#include "kernels/cuda/runtime.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::kernels::cuda::hopper {

absl::StatusOr<TensorMapEncoder> TensorMapEncoder::Create() {
  constexpr unsigned kFirstVersion = 12000;
  void* function = nullptr;
  SW_RETURN_IF_ERROR(ToStatus(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function,
                                                               kFirstVersion, cudaEnableDefault),
                              "looking for cuTensorMapEncodeTiled"));
  if (function == nullptr) return absl::NotFoundError("the driver lacks cuTensorMapEncodeTiled");
  return TensorMapEncoder(reinterpret_cast<Function>(function));
}

absl::Status TensorMapEncoder::Encode(const MappedTensor& mapped, int box_tokens,
                                      CUtensorMap& map) const {
  // The driver checks even a stride that is never taken.
  const auto stride_bytes = [](int64_t size, int64_t stride) -> cuuint64_t {
    return size > 1 ? stride * kElementBytes : kTensorAlignment;
  };
  cuuint64_t sizes[] = {static_cast<cuuint64_t>(mapped.dim), static_cast<cuuint64_t>(mapped.tokens),
                        static_cast<cuuint64_t>(mapped.heads),
                        static_cast<cuuint64_t>(mapped.batch), 1};
  cuuint64_t strides[] = {stride_bytes(mapped.tokens, mapped.tensor.token_stride),
                          stride_bytes(mapped.heads, mapped.tensor.head_stride),
                          stride_bytes(mapped.batch, mapped.tensor.batch_stride), kTensorAlignment};
  if (mapped.packed) {  // See PackedOrigin.
    sizes[1] = kMaxTokens;
    sizes[3] = mapped.tokens + 1;
    sizes[4] = kMaxTokens + 1;
    strides[2] = strides[0];
    strides[3] = kWrappingStride - strides[0];
  }
  const cuuint32_t box[] = {kPanelColumns, static_cast<cuuint32_t>(box_tokens), 1, 1, 1};
  const cuuint32_t steps[] = {1, 1, 1, 1, 1};
  const CUresult result = encode_(
      &map, CU_TENSOR_MAP_DATA_TYPE_UINT16, std::size(sizes), const_cast<void*>(mapped.tensor.data),
      sizes, strides, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
      CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (result == CUDA_SUCCESS) return absl::OkStatus();
  return absl::InternalError(absl::StrCat("cuTensorMapEncodeTiled: error ", result));
}

}  // namespace sidewarp::kernels::cuda::hopper
