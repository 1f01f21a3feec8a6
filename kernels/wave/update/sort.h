// A stable radix sort of each table's terms by row, lowest digit first.
//
// A table takes only the passes that its number of rows asks for. A block has a tile of its terms.
// In each pass CountDigits counts every tile's digits, SumCounts adds them up over the tiles, and
// MoveTerms puts each term in its place, so no block waits for another. A table of one tile needs
// just the last launch of MoveTerms, which does all its passes in shared memory.
#ifndef SIDEWARP_KERNELS_WAVE_UPDATE_SORT_H_
#define SIDEWARP_KERNELS_WAVE_UPDATE_SORT_H_

#include <utility>

#include "kernels/wave/update/lanes.h"
#include "kernels/wave/update/plan.h"

namespace sidewarp::kernels::wave::update {

// The one primitive that only the sort asks of a backend: an atomic + 1 in shared memory.
SW_WAVE_FN void AtomicIncrement(uint32_t* count);

inline constexpr int kSortWaves = kSortThreads / kWaveSize;
inline constexpr int kThreadTerms = kTileTerms / kSortThreads;

struct Digit {
  int shift;

  SW_WAVE_FN uint32_t Of(uint32_t row) const { return row >> shift & (kDigits - 1); }
};

SW_WAVE_FN Digit DigitOfPass(const SortPlan& table, int passes_left) {
  return {(table.passes - passes_left) * kDigitBits};
}

// Whether the table is among those that this launch sorts across tiles.
SW_WAVE_FN bool InPass(const Arguments& arguments, const SortPlan& table) {
  return table.tiles > 1 && arguments.passes_left <= table.passes;
}

struct Tile {
  SortPlan table;
  int table_number;
  int first;  // Its first term.
  int terms;
};

SW_WAVE_FN Tile FindTile(const Arguments& arguments, int tile) {
  const int number = FindOwner(arguments.sorts, arguments.table_count, tile);
  const SortPlan table = arguments.sorts[number];
  const int before = (tile - table.first_block) * kTileTerms;
  const int left = table.term_count - before;
  return {table, number, table.first_term + before, left < kTileTerms ? left : kTileTerms};
}

struct CountShared {
  uint32_t counts[kDigits];
};

SW_WAVE_FN void CountDigits(const Arguments& arguments, CountShared& shared) {
  // Backwards, so that each launch starts with what the last one has left in the cache.
  const int number = arguments.tile_count - 1 - BlockIndex();
  const Tile tile = FindTile(arguments, number);
  if (!InPass(arguments, tile.table)) return;
  const RowTerm* const from = arguments.buffers[arguments.passes_left % 2] + tile.first;
  const Digit digit = DigitOfPass(tile.table, arguments.passes_left);
  uint32_t rows[kThreadTerms] = {};
#pragma unroll
  for (int i = 0; i < kThreadTerms; ++i) {
    if (const int at = i * kSortThreads + ThreadIndex(); at < tile.terms) rows[i] = from[at].row;
  }
  shared.counts[ThreadIndex()] = 0;
  BlockBarrier();
#pragma unroll
  for (int i = 0; i < kThreadTerms; ++i) {
    if (i * kSortThreads + ThreadIndex() < tile.terms)
      AtomicIncrement(&shared.counts[digit.Of(rows[i])]);
  }
  BlockBarrier();
  arguments.tile_counts[number].of[ThreadIndex()] = shared.counts[ThreadIndex()];
}

struct SumShared {
  uint32_t sums[kSumBlocks][kDigits / kSumBlocks];
};

// Turns each tile's counts into those of its table's earlier tiles. A block has some of a table's
// digits, and a thread has one of them in a share of the tiles.
SW_WAVE_FN void SumCounts(const Arguments& arguments, SumShared& shared) {
  constexpr int kBlockDigits = kDigits / kSumBlocks;
  const int number = BlockIndex() / kSumBlocks;
  const SortPlan table = arguments.sorts[number];
  if (!InPass(arguments, table)) return;
  const int place = ThreadIndex() % kBlockDigits;
  const int digit = BlockIndex() % kSumBlocks * kBlockDigits + place;
  const int share = ThreadIndex() / kBlockDigits;
  const int begin = table.first_block + table.tiles * share / kSumBlocks;
  const int end = table.first_block + table.tiles * (share + 1) / kSumBlocks;

  uint32_t sum = 0;
#pragma unroll 8
  for (int tile = begin; tile < end; ++tile) sum += arguments.tile_counts[tile].of[digit];
  shared.sums[share][place] = sum;
  BlockBarrier();
  sum = 0;
  for (int earlier = 0; earlier < share; ++earlier) sum += shared.sums[earlier][place];
#pragma unroll 8
  for (int tile = begin; tile < end; ++tile) {
    sum += std::exchange(arguments.tile_counts[tile].of[digit], sum);
  }
  if (share == kSumBlocks - 1) arguments.table_counts[number].of[digit] = sum;
}

struct MoveShared {
  RowTerm terms[kTileTerms];  // In their new order, so that neighbours are written together.
  // How many of each digit a wave has seen. Later, where in `terms` those start.
  uint16_t seen[kSortWaves][kDigits];
  int displacements[kDigits];  // From `terms` to the table's place for them.
  uint32_t wave_sums[2][kSortWaves];
};

// The sum of `value` over the block's earlier threads, which all call this.
SW_WAVE_FN uint32_t SumOfEarlierThreads(uint32_t value, uint32_t (&wave_sums)[kSortWaves]) {
  uint32_t sum = value;
#pragma unroll
  for (int gap = 1; gap < kWaveSize; gap *= 2) {
    const uint32_t earlier = Shuffle(sum, (LaneIndex() - gap) & (kWaveSize - 1));
    if (LaneIndex() >= gap) sum += earlier;
  }
  const int wave = ThreadIndex() / kWaveSize;
  if (LaneIndex() == kWaveSize - 1) wave_sums[wave] = sum;
  BlockBarrier();
#pragma unroll
  for (int earlier = 0; earlier < kSortWaves; ++earlier)
    sum += earlier < wave ? wave_sums[earlier] : 0;
  return sum - value;
}

// How many of the wave's earlier terms have this digit. The whole wave calls it.
SW_WAVE_FN int RankInWave(uint32_t digit, uint16_t (&seen)[kDigits]) {
  uint64_t peers = Ballot(true);
#pragma unroll
  for (int bit = 0; bit < kDigitBits; ++bit) {
    const bool set = (digit & 1U << bit) != 0;
    const uint64_t votes = Ballot(set);
    peers &= set ? votes : ~votes;
  }
  const int rank = seen[digit] + RankAmong(peers);
  WaveBarrier();
  if (peers >> LaneIndex() == 1) seen[digit] = static_cast<uint16_t>(rank + 1);
  WaveBarrier();
  return rank;
}

// Sorts `count` terms by one digit into shared.terms, where they may also come from. Returns where
// those with the thread's digit start there.
//
// A wave has consecutive terms and ranks them in their order, which makes the sort stable. The
// last one is filled up with terms that sort behind all others.
SW_WAVE_FN int SortTile(const RowTerm* from, int count, Digit digit, MoveShared& shared) {
  const int wave = ThreadIndex() / kWaveSize;
  const int turns = (count + kSortThreads - 1) / kSortThreads;
  RowTerm terms[kThreadTerms];
#pragma unroll
  for (int i = 0; i < kThreadTerms; ++i) {
    const int at = (wave * turns + i) * kWaveSize + LaneIndex();
    terms[i] = i < turns && at < count ? from[at] : RowTerm{~0U, 0};
  }
  for (int at = LaneIndex(); at < kDigits; at += kWaveSize) shared.seen[wave][at] = 0;
  WaveBarrier();
  uint32_t ranks[kThreadTerms / 2] = {};  // In pairs, to save registers.
#pragma unroll
  for (int i = 0; i < kThreadTerms; ++i) {
    if (i >= turns) continue;
    ranks[i / 2] |= RankInWave(digit.Of(terms[i].row), shared.seen[wave]) << (i % 2 * 16);
  }
  BlockBarrier();

  uint32_t total = 0;
#pragma unroll
  for (const auto& seen : shared.seen) total += seen[ThreadIndex()];
  const auto start = static_cast<int>(SumOfEarlierThreads(total, shared.wave_sums[0]));
  int next = start;
#pragma unroll
  for (auto& seen : shared.seen)
    next += std::exchange(seen[ThreadIndex()], static_cast<uint16_t>(next));
  BlockBarrier();

#pragma unroll
  for (int i = 0; i < kThreadTerms; ++i) {
    if (i >= turns) continue;
    const uint32_t rank = ranks[i / 2] >> (i % 2 * 16) & 0xFFFF;
    shared.terms[shared.seen[wave][digit.Of(terms[i].row)] + rank] = terms[i];
  }
  BlockBarrier();
  return start;
}

SW_WAVE_FN void MoveTerms(const Arguments& arguments, MoveShared& shared) {
  const Tile tile = FindTile(arguments, BlockIndex());
  const SortPlan& table = tile.table;
  if (table.tiles == 1 && arguments.passes_left == 1) {
    RowTerm* const terms = arguments.buffers[0] + tile.first;
    for (int left = table.passes; left > 0; --left) {
      SortTile(left == table.passes ? terms : shared.terms, tile.terms, DigitOfPass(table, left),
               shared);
    }
    for (int at = ThreadIndex(); at < tile.terms; at += kSortThreads) terms[at] = shared.terms[at];
  }
  if (!InPass(arguments, table)) return;

  const uint32_t in_table = arguments.table_counts[tile.table_number].of[ThreadIndex()];
  const uint32_t in_earlier_tiles = arguments.tile_counts[BlockIndex()].of[ThreadIndex()];
  const Digit digit = DigitOfPass(table, arguments.passes_left);
  const int start = SortTile(arguments.buffers[arguments.passes_left % 2] + tile.first, tile.terms,
                             digit, shared);
  shared.displacements[ThreadIndex()] =
      static_cast<int>(SumOfEarlierThreads(in_table, shared.wave_sums[1]) + in_earlier_tiles) -
      start;
  BlockBarrier();
  RowTerm* const to = arguments.buffers[(arguments.passes_left - 1) % 2] + table.first_term;
#pragma unroll 4
  for (int at = ThreadIndex(); at < tile.terms; at += kSortThreads) {
    const RowTerm term = shared.terms[at];
    to[shared.displacements[digit.Of(term.row)] + at] = term;
  }
}

}  // namespace sidewarp::kernels::wave::update

#endif  // SIDEWARP_KERNELS_WAVE_UPDATE_SORT_H_
