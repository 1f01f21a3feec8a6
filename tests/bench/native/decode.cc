// Steps of KV caches for decode_bench.py.
#include <cmath>
#include <cstdint>
#include <span>
#include <vector>

#include "kernels/paged_attention.h"
#include "tests/bench/native/harness.h"

namespace sidewarp::bench {

// As _Step in decode_bench.py. Tensors are dense bfloat16 [sequences x tokens, heads, dim].
struct DecodeStep {
  const void *q, *k, *v;
  void* out;
  std::byte* pool;
  const uint32_t* pages;  // [sequences, pages_each], on the host.
  int64_t sequences, pages_each, cached, tokens;
  int32_t heads, kv_heads, dim, stored;
  float stored_scale;
};

extern "C" const char* sw_page_tokens(Harness* /*harness*/, int stored, int kv_heads, int dim,
                                      int32_t* page_tokens) {
  const auto layout = kernels::PageLayout::For(static_cast<DType>(stored), kv_heads, dim, dim);
  *page_tokens = layout.page_tokens;
  const size_t used = size_t{2} * kv_heads * layout.page_tokens * dim * SizeOf(layout.dtype);
  return used == kernels::kPageBytes ? nullptr : "these heads do not fill exactly one page";
}

extern "C" const char* sw_decode(Harness* harness, const DecodeStep* step) {
  std::vector<int64_t> starts = {0};
  std::vector<kernels::CachedSequence> sequences;
  for (int64_t i = 0; i < step->sequences; ++i) {
    starts.push_back(starts.back() + step->tokens);
    sequences.push_back({.length = step->cached,
                         .pages = std::span(step->pages + i * step->pages_each, step->pages_each),
                         .key_scale = step->stored_scale,
                         .value_scale = step->stored_scale});
  }
  const int64_t dim = step->dim;
  const kernels::PagedAttentionProblem problem = {
      .step = {.dtype = DType::kBFloat16,
               .batch = step->sequences,
               .queries = starts.back(),
               .keys = starts.back(),
               .heads = step->heads,
               .kv_heads = step->kv_heads,
               .head_dim = step->dim,
               .value_dim = step->dim,
               .query_starts = starts,
               .key_starts = starts,
               .q = {step->q, 0, step->heads * dim, dim},
               .k = {step->k, 0, step->kv_heads * dim, dim},
               .v = {step->v, 0, step->kv_heads * dim, dim},
               .out = {step->out, 0, step->heads * dim, dim},
               .scale = 1 / std::sqrt(static_cast<float>(dim)),
               .window_right = 0},
      .layout = kernels::PageLayout::For(static_cast<DType>(step->stored), step->kv_heads,
                                         step->dim, step->dim),
      .pool = step->pool,
      .sequences = sequences};
  return ErrorText(harness->Launch<kernels::PagedAttentionProblem>(
      harness->device().paged_attention(), {&problem, 1}));
}

}  // namespace sidewarp::bench
