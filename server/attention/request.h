// An attention call as it arrives. proto/sidewarp/v1/attention.proto explains each field.
#ifndef SIDEWARP_SERVER_ATTENTION_REQUEST_H_
#define SIDEWARP_SERVER_ATTENTION_REQUEST_H_

#include <cstdint>
#include <optional>

#include "server/base/tensor.h"
#include "sidewarp/narrow_float.h"

namespace sidewarp::server::attention {

enum class Layout : uint8_t { kBshd, kBhsd };

struct Request {
  Tensor q, k, v;
  Layout layout = Layout::kBshd;

  std::optional<int64_t> q_offset;
  bool causal = false;
  std::optional<int64_t> window_left, window_right;

  std::optional<float> scale;
  float softcap = 0;
  std::optional<Tensor> mask, alibi_slopes, sinks;
  std::optional<Tensor> cu_seqlens_q, cu_seqlens_k;
  std::optional<float> q_descale, k_descale, v_descale;
  RoundMode round_mode = RoundMode::kNearestEven;

  Destination out;
  std::optional<Destination> lse;  // Unset if not wanted.
};

}  // namespace sidewarp::server::attention

#endif  // SIDEWARP_SERVER_ATTENTION_REQUEST_H_
