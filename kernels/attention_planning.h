// Puts an attention problem in the terms of attention_plan.h, for the planners of both vendors.
#ifndef SIDEWARP_KERNELS_ATTENTION_PLANNING_H_
#define SIDEWARP_KERNELS_ATTENTION_PLANNING_H_
#include <algorithm>
#include <string_view>

#include "absl/status/status.h"
#include "kernels/attention_plan.h"
#include "kernels/divisor.h"
#include "kernels/paged_attention.h"

namespace sidewarp::kernels {

// Refuses, in the name of `backend`, a problem that counts beyond kMaxCount.
absl::Status CheckCounts(std::string_view backend, const AttentionProblem& problem);
absl::Status CheckCounts(std::string_view backend, const PagedAttentionProblem& problem);

// To one KV head, in the sequence with the most queries.
int64_t MostRows(const AttentionProblem& problem);

template <class Pointer>
Strided InBytes(const HeadTensor<Pointer>& tensor, DType dtype) {
  const auto size = static_cast<int64_t>(SizeOf(dtype));
  return {const_cast<std::byte*>(static_cast<const std::byte*>(tensor.data)),
          tensor.batch_stride * size, tensor.token_stride * size, tensor.head_stride * size};
}

// What holds for all sequences of a problem. Each vendor lays `Fields` out for its own kernels.
template <class Fields>
Fields ProblemFieldsOf(const AttentionProblem& problem) {
  using Tensor = HeadTensor<const void*>;
  const AttentionMask mask = problem.mask.value_or(AttentionMask{});
  Fields fields = {};
  fields.kv_heads = Divisor::Of(problem.kv_heads);
  fields.group = Divisor::Of(problem.heads / problem.kv_heads);
  fields.head_dim = problem.head_dim;
  fields.value_dim = problem.value_dim;
  fields.softcap = problem.softcap;
  fields.q = InBytes(problem.q, problem.dtype);
  fields.k = InBytes(problem.k, problem.dtype);
  fields.v = InBytes(problem.v, problem.dtype);
  fields.out = InBytes(problem.out, problem.out_dtype());
  fields.lse = InBytes(Tensor{problem.lse, problem.heads * problem.queries, 1, problem.queries},
                       DType::kFloat32);
  fields.mask = InBytes(Tensor{mask.data, mask.batch_stride, mask.query_stride, mask.head_stride},
                        mask.dtype);
  fields.mask_key_stride = mask.key_stride * static_cast<int64_t>(SizeOf(mask.dtype));
  fields.alibi_slopes = problem.alibi_slopes.value_or(nullptr);
  fields.sinks = problem.sinks.value_or(nullptr);
  fields.dtype = problem.dtype;
  fields.out_dtype = problem.out_dtype();
  fields.mask_dtype = mask.dtype;
  fields.round_mode = problem.round_mode;
  return fields;
}

struct SequenceExtent {
  int32_t first_query = 0;  // Where its tokens start in packed tensors.
  int32_t first_key = 0;
  int32_t queries = 0;
  int32_t keys = 0;
  int64_t position = 0;  // Of query 0.
  KeyRange window = {};  // Likewise, reaching beyond the keys.
};

// One sequence of a packed problem, whose keys follow `cached` others, or each of any other.
inline SequenceExtent ExtentOf(const AttentionProblem& problem, size_t sequence, int64_t cached) {
  int64_t first_query = 0, first_key = 0, queries = problem.queries, keys = problem.keys;
  if (problem.packed()) {
    first_query = problem.query_starts[sequence];
    first_key = problem.key_starts[sequence];
    queries = problem.query_starts[sequence + 1] - first_query;
    keys = cached + problem.key_starts[sequence + 1] - first_key;
  }
  const int64_t position = problem.q_offset.value_or(keys - queries);
  const auto near = [&](int64_t key) {
    return static_cast<int32_t>(std::clamp(key, -queries, keys));
  };
  return {.first_query = static_cast<int32_t>(first_query),
          .first_key = static_cast<int32_t>(first_key),
          .queries = static_cast<int32_t>(queries),
          .keys = static_cast<int32_t>(keys),
          .position = position,
          .window = {near(problem.window_left ? position - *problem.window_left : -queries),
                     near(problem.window_right ? position + *problem.window_right + 1 : keys)}};
}

}  // namespace sidewarp::kernels

#endif  // SIDEWARP_KERNELS_ATTENTION_PLANNING_H_
