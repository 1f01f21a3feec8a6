// What a cache holds. proto/sidewarp/v1/kv_cache.proto explains each field.
#ifndef SIDEWARP_SERVER_KV_SPEC_H_
#define SIDEWARP_SERVER_KV_SPEC_H_

#include <chrono>
#include <cstdint>
#include <optional>

#include "absl/status/status.h"
#include "kernels/page_layout.h"
#include "sidewarp/dtype.h"

namespace sidewarp::server::kv {

struct Spec {
  int32_t layers = 0;
  int32_t kv_heads = 0;
  int32_t head_dim = 0;
  int32_t value_dim = 0;
  DType dtype = DType::kBFloat16;
  std::optional<float> k_scale, v_scale;
  std::optional<int64_t> window;
  std::chrono::milliseconds lease = std::chrono::minutes(1);
};

absl::Status CheckSpec(const Spec& spec);

// REQUIRES: `spec` passes CheckSpec.
kernels::PageLayout LayoutOf(const Spec& spec);

}  // namespace sidewarp::server::kv

#endif  // SIDEWARP_SERVER_KV_SPEC_H_
