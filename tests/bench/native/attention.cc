// Attention for attention_bench.py.
#include "kernels/attention.h"

#include <cmath>
#include <cstdint>
#include <span>
#include <vector>

#include "tests/bench/native/harness.h"

namespace sidewarp::bench {

// As _Request in attention_bench.py.
struct AttentionRequest {
  kernels::HeadTensor<const void*> q, k, v;
  kernels::HeadTensor<void*> out;
  int64_t batch, queries, keys;
  int32_t heads, kv_heads, dim, dtype;
  float descale;  // Of q, k and v alike.
  bool causal;
};

extern "C" const char* sw_attention(Harness* harness, const AttentionRequest* requests, int count) {
  std::vector<kernels::AttentionProblem> problems;
  for (const AttentionRequest& request : std::span(requests, count)) {
    problems.push_back(
        {.dtype = static_cast<DType>(request.dtype),
         .batch = request.batch,
         .queries = request.queries,
         .keys = request.keys,
         .heads = request.heads,
         .kv_heads = request.kv_heads,
         .head_dim = request.dim,
         .value_dim = request.dim,
         .q = request.q,
         .k = request.k,
         .v = request.v,
         .out = request.out,
         .scale = request.descale * request.descale / std::sqrt(static_cast<float>(request.dim)),
         .value_scale = request.descale});
    if (request.causal) problems.back().window_right = 0;
  }
  return ErrorText(
      harness->Launch<kernels::AttentionProblem>(harness->device().attention(), problems));
}

}  // namespace sidewarp::bench
