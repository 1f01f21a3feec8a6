#include "server/attention/pieces.h"

#include <algorithm>
#include <type_traits>

namespace sidewarp::server::attention {
namespace {

// Moves a HeadTensor or an AttentionMask on to one of its heads.
template <class Strided>
void Skip(Strided& tensor, DType dtype, int64_t batch, int64_t head) {
  using Byte = std::conditional_t<std::is_same_v<decltype(tensor.data), void*>, char, const char>;
  tensor.data = static_cast<Byte*>(tensor.data) +
                (batch * tensor.batch_stride + head * tensor.head_stride) * SizeOf(dtype);
}

// REQUIRES: the pieces are whole sequences or lie within one, so that their lse is dense.
kernels::AttentionProblem CutRun(kernels::AttentionProblem problem, int64_t begin, int64_t count) {
  const int32_t group = problem.heads / problem.kv_heads;
  const int64_t batch = begin / problem.kv_heads;
  const int64_t kv_head = begin % problem.kv_heads;
  const int64_t head = kv_head * group;
  Skip(problem.q, problem.dtype, batch, head);
  Skip(problem.k, problem.dtype, batch, kv_head);
  Skip(problem.v, problem.dtype, batch, kv_head);
  Skip(problem.out, problem.out_dtype(), batch, head);
  if (problem.mask) Skip(*problem.mask, problem.mask->dtype, batch, head);
  if (problem.lse != nullptr) problem.lse += begin * group * problem.queries;
  if (problem.alibi_slopes) *problem.alibi_slopes += head;
  if (problem.sinks) *problem.sinks += head;

  if (!problem.packed()) problem.batch = std::max<int64_t>(count / problem.kv_heads, 1);
  problem.kv_heads = static_cast<int32_t>(std::min<int64_t>(count, problem.kv_heads));
  problem.heads = problem.kv_heads * group;
  return problem;
}

}  // namespace

int64_t CountPiecesOf(const kernels::AttentionProblem& problem) {
  const int64_t pieces = (problem.packed() ? 1 : problem.batch) * problem.kv_heads;
  // A piece must start where a tensor may.
  const auto aligned = [](const auto& tensor, DType dtype) {
    return (tensor.batch_stride | tensor.head_stride) * SizeOf(dtype) % kernels::kTensorAlignment ==
           0;
  };
  const bool all_aligned = aligned(problem.q, problem.dtype) && aligned(problem.k, problem.dtype) &&
                           aligned(problem.v, problem.dtype) &&
                           aligned(problem.out, problem.out_dtype());
  return all_aligned ? pieces : 1;
}

absl::InlinedVector<kernels::AttentionProblem, 3> CutPieces(
    const kernels::AttentionProblem& problem, int64_t begin, int64_t end) {
  absl::InlinedVector<kernels::AttentionProblem, 3> runs;
  while (begin < end) {
    const int64_t into_sequence = begin % problem.kv_heads;
    const int64_t whole = into_sequence == 0 ? (end - begin) / problem.kv_heads : 0;
    const int64_t count = whole > 0 ? whole * problem.kv_heads
                                    : std::min(end - begin, problem.kv_heads - into_sequence);
    runs.push_back(CutRun(problem, begin, count));
    begin += count;
  }
  return runs;
}

}  // namespace sidewarp::server::attention
