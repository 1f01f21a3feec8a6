#include "kernels/cpu/attention/block.h"

#include <algorithm>
#include <ranges>

namespace sidewarp::kernels::cpu {
namespace {

int64_t RowsOf(const AttentionProblem& problem, int64_t queries) {
  return queries * (problem.heads / problem.kv_heads);
}

// The number of blocks that one KV head has in the sequences before `sequence`.
int64_t BlocksBefore(const AttentionProblem& problem, int64_t sequence) {
  if (problem.packed()) {
    // A spare block for each sequence, which may stay empty, saves summing over them.
    return RowsOf(problem, problem.query_starts[sequence]) / kBlockRows + sequence;
  }
  return (RowsOf(problem, problem.queries) + kBlockRows - 1) / kBlockRows * sequence;
}

}  // namespace

Sequence SequenceOf(const AttentionProblem& problem, int64_t index) {
  if (!problem.packed()) {
    return {.index = index, .batch_index = index, .queries = problem.queries, .keys = problem.keys};
  }
  return {.index = index,
          .first_query = problem.query_starts[index],
          .first_key = problem.key_starts[index],
          .queries = problem.query_starts[index + 1] - problem.query_starts[index],
          .keys = problem.key_starts[index + 1] - problem.key_starts[index]};
}

int64_t BlockCount(const AttentionProblem& problem) {
  return BlocksBefore(problem, problem.batch) * problem.kv_heads;
}

Block BlockOf(const AttentionProblem& problem, int64_t index) {
  const auto sequences = std::views::iota(int64_t{0}, problem.batch);
  const int64_t sequence = *std::ranges::partition_point(sequences, [&](int64_t candidate) {
    return BlocksBefore(problem, candidate + 1) * problem.kv_heads <= index;
  });
  const int64_t before = BlocksBefore(problem, sequence);
  const int64_t per_head = BlocksBefore(problem, sequence + 1) - before;
  index -= before * problem.kv_heads;

  // Last rows first: under a causal mask they take longest, and short work balances threads best.
  Block block = {.sequence = SequenceOf(problem, sequence),
                 .kv_head = static_cast<int32_t>(index / per_head),
                 .first_row = (per_head - 1 - index % per_head) * kBlockRows};
  block.rows =
      std::clamp<int64_t>(RowsOf(problem, block.sequence.queries) - block.first_row, 0, kBlockRows);
  return block;
}

}  // namespace sidewarp::kernels::cpu
