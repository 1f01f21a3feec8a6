#include "kernels/cuda/hopper/tensor_map.h"

#include <limits>

#include "absl/strings/str_cat.h"
#include "kernels/cuda/driver.h"
#include "kernels/cuda/hopper/plan.h"
#include "kernels/cuda/hopper/tiling.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::kernels::cuda::hopper {

absl::StatusOr<TensorMapEncoder> TensorMapEncoder::Create() {
  SW_ASSIGN_OR_RETURN(const Function encode, FindDriverFunction<decltype(cuTensorMapEncodeTiled)>(
                                                 "cuTensorMapEncodeTiled"));
  return TensorMapEncoder(encode);
}

absl::Status TensorMapEncoder::Encode(const MappedTensor& mapped, int box_tokens,
                                      CUtensorMap& map) const {
  const auto bytes = static_cast<int64_t>(SizeOf(mapped.dtype));
  Axis axes[] = {{mapped.tokens, mapped.tensor.token_stride * bytes},
                 {mapped.heads, mapped.tensor.head_stride * bytes},
                 {mapped.batch, mapped.tensor.batch_stride * bytes},
                 {1, 0}};
  if (mapped.packed) {  // See PackedOrigin.
    axes[0].size = kMaxTokens;
    axes[2] = {mapped.tokens + 1, axes[0].stride};
    axes[3] = {kMaxTokens + 1, kWrappingStride - axes[0].stride};
  }
  return Encode(mapped.tensor.data, mapped.dim * bytes, axes, box_tokens, map);
}

absl::Status TensorMapEncoder::EncodePages(const std::byte* first_page, const PageLayout& layout,
                                           CUtensorMap& keys, CUtensorMap& values) const {
  static_assert(kPageTokenStep % kPagedBoxKeys == 0);
  const auto encode = [&](int32_t offset, int32_t dim, int64_t row_bytes, CUtensorMap& map) {
    const Axis axes[] = {{kPagedBoxKeys, row_bytes},
                         {layout.page_heads, int64_t{layout.page_tokens} *
                                                 (layout.key_row_bytes + layout.value_row_bytes)},
                         {layout.page_tokens + 1, row_bytes},
                         {std::numeric_limits<int32_t>::max(), kPageBytes}};
    return Encode(first_page + offset, dim * SizeOf(layout.dtype), axes, kPagedBoxKeys, map);
  };
  SW_RETURN_IF_ERROR(encode(0, layout.head_dim, layout.key_row_bytes, keys));
  return encode(layout.ValueOffset(0, 0) - kPagedBoxKeys * layout.value_row_bytes, layout.value_dim,
                layout.value_row_bytes, values);
}

absl::Status TensorMapEncoder::Encode(const void* data, size_t row_bytes, const Axis (&axes)[4],
                                      int box_tokens, CUtensorMap& map) const {
  cuuint64_t sizes[5] = {row_bytes};
  cuuint64_t strides[4];
  for (size_t i = 0; i < std::size(axes); ++i) {
    sizes[i + 1] = axes[i].size;
    // The driver checks even a stride that is never taken.
    strides[i] = axes[i].size > 1 ? axes[i].stride : kTensorAlignment;
  }
  const cuuint32_t box[] = {kSwizzleBytes, static_cast<cuuint32_t>(box_tokens), 1, 1, 1};
  const cuuint32_t steps[] = {1, 1, 1, 1, 1};
  const CUresult result =
      encode_(&map, CU_TENSOR_MAP_DATA_TYPE_UINT8, std::size(sizes), const_cast<void*>(data), sizes,
              strides, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
              CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (result == CUDA_SUCCESS) return absl::OkStatus();
  return absl::InternalError(absl::StrCat("cuTensorMapEncodeTiled: error ", result));
}

}  // namespace sidewarp::kernels::cuda::hopper
