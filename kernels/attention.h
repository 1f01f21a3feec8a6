// One attention request, as a kernel sees it.
#ifndef SIDEWARP_KERNELS_ATTENTION_H_
#define SIDEWARP_KERNELS_ATTENTION_H_

#include <cstdint>
#include <optional>
#include <span>

#include "kernels/kernel.h"
#include "sidewarp/dtype.h"
#include "sidewarp/narrow_float.h"

namespace sidewarp::kernels {

inline constexpr int kMaxHeadDim = 256;

// Bounds the magnitude of q_offset and of a window's sides, so that their sums cannot overflow.
inline constexpr int64_t kMaxPosition = int64_t{1} << 60;

// [batch, token, head, dim] with dim contiguous. Strides count elements.
template <class Pointer>
struct HeadTensor {
  Pointer data = nullptr;
  int64_t batch_stride = 0;
  int64_t token_stride = 0;
  int64_t head_stride = 0;
};

// [batch, head, query, key]; a stride of 0 broadcasts. A bool keeps where true. A float is added
// to the score, and -inf hides.
struct AttentionMask {
  DType dtype = DType::kBool;
  const void* data = nullptr;
  int64_t batch_stride = 0;
  int64_t head_stride = 0;
  int64_t query_stride = 0;
  int64_t key_stride = 0;
};

// Pointers are addresses on the device; spans are host memory.
struct AttentionProblem {
  DType dtype = DType::kFloat32;  // Of q, k and v.
  int64_t batch = 0;
  int64_t queries = 0;  // Of each sequence; if packed, of all together.
  int64_t keys = 0;     // Likewise. May be 0.
  int32_t heads = 0;
  int32_t kv_heads = 0;  // Divides heads. Query head h reads KV head h / (heads / kv_heads).
  int32_t head_dim = 0;
  int32_t value_dim = 0;

  // If packed, batch + 1 rising token numbers each, and the batch strides are 0.
  std::span<const int64_t> query_starts;
  std::span<const int64_t> key_starts;

  HeadTensor<const void*> q, k, v;
  HeadTensor<void*> out;  // Of out_dtype().
  // Dense [batch, heads, queries], or [heads, queries] if packed. Null if not wanted.
  float* lse = nullptr;

  float scale = 1;        // Finite, of either sign or 0. Includes q's and k's descale factors.
  float value_scale = 1;  // v's descale factor; other than 1 for float8 only.
  float softcap = 0;      // 0 for none.

  // Query i stands at position p = i + q_offset; by default, its sequence's keys - queries.
  std::optional<int64_t> q_offset;
  // It sees keys p - window_left to p + window_right. Both are at least 0; causal is a right of 0.
  std::optional<int64_t> window_left;
  std::optional<int64_t> window_right;

  std::optional<AttentionMask> mask;               // Never with packed sequences.
  std::optional<const float*> alibi_slopes;        // [heads]
  std::optional<const float*> sinks;               // [heads]
  RoundMode round_mode = RoundMode::kNearestEven;  // Another only if the output is bfloat16.

  bool packed() const { return !query_starts.empty(); }
  DType out_dtype() const { return dtype == DType::kFloat8E4M3 ? DType::kBFloat16 : dtype; }
};

using AttentionKernel = Kernel<AttentionProblem>;

}  // namespace sidewarp::kernels

#endif  // SIDEWARP_KERNELS_ATTENTION_H_
