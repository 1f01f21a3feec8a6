#include "server/kv/spec.h"

#include <cmath>
#include <string_view>
#include <utility>

#include "kernels/paged_attention.h"
#include "server/base/errors.h"
#include "server/base/tensor.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::server::kv {
namespace {

constexpr int64_t kMaxLayers = 1024;
constexpr int64_t kMaxKvHeads = 1024;
constexpr std::chrono::milliseconds kMaxLease = std::chrono::days(1);

}  // namespace

absl::Status CheckSpec(const Spec& spec) {
  SW_RETURN_IF_ERROR(CheckRange("layers", spec.layers, 1, kMaxLayers));
  SW_RETURN_IF_ERROR(CheckRange("kv_heads", spec.kv_heads, 1, kMaxKvHeads));
  SW_RETURN_IF_ERROR(CheckRange("head_dim", spec.head_dim, 1, kernels::kMaxHeadDim));
  SW_RETURN_IF_ERROR(CheckRange("value_dim", spec.value_dim, 1, kernels::kMaxHeadDim));
  SW_RETURN_IF_ERROR(CheckRange("window", spec.window.value_or(0), 0, kernels::kMaxCachedTokens));
  SW_RETURN_IF_ERROR(CheckRange("lease_millis", spec.lease.count(), 1, kMaxLease.count()));
  SW_RETURN_IF_ERROR(
      CheckType("dtype", spec.dtype,
                {DType::kFloat32, DType::kFloat16, DType::kBFloat16, DType::kFloat8E4M3}));
  for (const auto& [field, scale] :
       {std::pair("k_scale", spec.k_scale), std::pair("v_scale", spec.v_scale)}) {
    if (!scale) continue;
    if (spec.dtype != DType::kFloat8E4M3) {
      return Invalid(field, " is given for ", NameOf(spec.dtype), "; it is for float8 only");
    }
    if (!std::isnormal(*scale) || *scale < 0) {
      return Invalid(field, " is ", *scale, "; it must be finite, above 0 and not subnormal");
    }
  }
  return absl::OkStatus();
}

kernels::PageLayout LayoutOf(const Spec& spec) {
  return kernels::PageLayout::For(spec.dtype, spec.kv_heads, spec.head_dim, spec.value_dim);
}

}  // namespace sidewarp::server::kv
