#include "kernels/cpu/attention/block.h"

#include <algorithm>
#include <ranges>

namespace sidewarp::kernels::cpu {
namespace {

constexpr int64_t kTile = kTileKeys;
// Shorter parts cost more to start and to merge than their finer sharing saves.
constexpr int64_t kLeastPartTiles = 4;
// Taller blocks come from prompts, which have blocks enough.
constexpr size_t kMaxPartedRows = 128;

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

  // Last rows first: under a causal mask they take longest, and threads end together on short work.
  Block block = {.sequence = SequenceOf(problem, sequence),
                 .kv_head = static_cast<int32_t>(index % problem.kv_heads),
                 .first_row = (per_head - 1 - index / problem.kv_heads) * kBlockRows};
  block.rows =
      std::clamp<int64_t>(RowsOf(problem, block.sequence.queries) - block.first_row, 0, kBlockRows);
  return block;
}

RowPlace PlaceOfRow(const AttentionProblem& problem, const Block& block, size_t row) {
  const Sequence& sequence = block.sequence;
  const int64_t group = problem.heads / problem.kv_heads;
  const int64_t number = block.first_row + static_cast<int64_t>(row);
  const int64_t query = number / group;
  const int64_t position = query + problem.q_offset.value_or(sequence.keys - sequence.queries);
  const auto within_keys = [&](int64_t key) { return std::clamp<int64_t>(key, 0, sequence.keys); };
  KeyRange window = {0, sequence.keys};
  if (problem.window_left) window.first = within_keys(position - *problem.window_left);
  if (problem.window_right) window.end = within_keys(position + *problem.window_right + 1);
  return {query, block.kv_head * group + number % group, position, window};
}

// Windows only move forward from row to row, so the first and the last bound them all.
KeyParts::KeyParts(const AttentionProblem& problem, const Block& block)
    : all_{PlaceOfRow(problem, block, 0).window.first,
           PlaceOfRow(problem, block, block.rows - 1).window.end},
      tiles_((all_.end - all_.first + kTile - 1) / kTile) {
  if (block.rows > kMaxPartedRows || tiles_ < kLeastPartTiles) return;
  count_ =
      std::min({static_cast<size_t>(tiles_ / kLeastPartTiles), kMaxRows / block.rows, kMaxCount});
}

KeyRange KeyParts::operator[](size_t part) const {
  const auto start = [&](size_t number) {
    return all_.first +
           tiles_ * static_cast<int64_t>(number) / static_cast<int64_t>(count_) * kTile;
  };
  return {start(part), std::min(start(part + 1), all_.end)};
}

}  // namespace sidewarp::kernels::cpu
