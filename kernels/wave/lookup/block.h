// What one block of a lookup launch does. plan.h explains tiles, groups and pieces.
//
// A lookup does two operations for each element that it reads, so it runs at the speed of memory
// as long as enough rows are in flight. A block waits for its bags' bounds, then for their ids
// unless it has guessed where they are, and from then on only for rows.
//
// The order in which a bag's rows are pooled depends on its length and its table alone.
#ifndef SIDEWARP_KERNELS_WAVE_LOOKUP_BLOCK_H_
#define SIDEWARP_KERNELS_WAVE_LOOKUP_BLOCK_H_

#include "kernels/wave/finish.h"
#include "kernels/wave/lookup/output.h"
#include "kernels/wave/lookup/pool.h"
#include "kernels/wave/lookup/report.h"

namespace sidewarp::kernels::wave::lookup {

// More groups on one long bag would take longer to merge than they save.
inline constexpr int kMaxShares = 16;

// What the block does with one window. It is cut into segments, each for one group: either a run
// of short bags, which are the segments, or part of a long bag, in equal shares.
struct Pass {
  int first_bag;
  int finished_bags;  // 0 if a long bag goes on after this window.
  int segments;
  bool is_long;
  bool is_singles;         // No bag has more than one id, and each result is just its row.
  int64_t done;            // A long bag's ids in earlier windows.
  uint64_t long_bag_rows;  // Those of all its ids so far that were not skipped.
  uint16_t cuts[kMaxTileBags + 1];
};

// A thread's place in the block. No group reaches across two waves.
struct Seat {
  // For the lanes that are left over at the end of a wave.
  static constexpr int kNoGroup = kMaxTileBags;

  int group;
  int lane;
};

// The block's shared memory.
struct Shared {
  Tile tile;
  Pass pass;
  Window window;
  Quad slices[kThreads * kPieceQuads];  // One for each group.
  uint8_t seat_groups[kThreads];
  uint8_t seat_lanes[kThreads];
};

// Read anew at each use, or the compiler would keep all that follows from it in registers.
SW_WAVE_FN Seat OwnSeat(const volatile Shared& shared) {
  return {shared.seat_groups[ThreadIndex()], shared.seat_lanes[ThreadIndex()]};
}

SW_WAVE_FN void TakeSeat(const FeaturePlan& feature, Shared& shared) {
  static_assert(kMaxLanes <= kWaveSize && kThreads % kWaveSize == 0);
  const int wave_groups = feature.groups / (kThreads / kWaveSize);
  const int group_in_wave = LaneIndex() / feature.lanes;
  const int group = ThreadIndex() / kWaveSize * wave_groups + group_in_wave;
  shared.seat_groups[ThreadIndex()] = group_in_wave < wave_groups ? group : Seat::kNoGroup;
  shared.seat_lanes[ThreadIndex()] = LaneIndex() - group_in_wave * feature.lanes;
}

SW_WAVE_FN Quad* SliceOf(Shared& shared, int group) {
  const int first_quad = group * shared.tile.feature.lanes * kPieceQuads;
  return shared.slices + first_quad;
}

SW_WAVE_FN Piece PieceOf(const Tile& tile, Seat seat) {
  const int column = seat.lane * PieceColumns(tile.feature.reader);
  return {.first = static_cast<unsigned>(tile.first_column + column),
          .count = tile.column_count - column,
          .codes = tile.codes};
}

// The reverse of StorePiece.
SW_WAVE_FN void LoadPiece(Shared& shared, Seat seat, Pooled& pooled) {
  const int quads = PieceColumns(shared.tile.feature.reader) / 4;
#pragma unroll
  for (int i = 0; i < kPieceQuads; ++i) {
    if (i == 0 || i < quads) pooled.quads[i] = SliceOf(shared, seat.group)[seat.lane * quads + i];
  }
}

// Pools the slices of the first `shares` groups, in their order, into the first.
SW_WAVE_FN void MergeSlices(Shared& shared, int shares) {
  static_assert(kMaxLanes * kPieceQuads <= kThreads);
  const int index = ThreadIndex();
  if (4 * index >= shared.tile.column_count) return;
  const bool max = shared.tile.feature.pooling == Pooling::kMax;
  Quad merged = SliceOf(shared, 0)[index];
#pragma unroll 1
  for (int group = 1; group < shares; ++group) {
    const Quad share = SliceOf(shared, group)[index];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      merged.at[i] = max ? MaxOrNan(merged.at[i], share.at[i]) : merged.at[i] + share.at[i];
    }
  }
  SliceOf(shared, 0)[index] = merged;
}

// Chooses the pass that starts at `bag`, of which `done` ids have been pooled, and fills the
// window for it. The whole block calls this; it ends with a barrier.
SW_WAVE_FN void StartPass(Shared& shared, int bag, int64_t done) {
  const Tile& tile = shared.tile;
  const int64_t begin = tile.bounds[bag] + done;
  const auto ends_run = [&](int next) {
    const int64_t end = tile.bounds[next + 1];
    return end - tile.bounds[next] > kMaxShortBag || end - begin > kWindowIds;
  };
  const int short_bags = FindFirst(bag, tile.bag_count, ends_run) - bag;
  const bool is_long = short_bags == 0;
  const int64_t left = tile.bounds[bag + (is_long ? 1 : short_bags)] - begin;
  const int count = static_cast<int>(Min<int64_t>(left, kWindowIds));
  const int shares = Min<int>(tile.feature.groups, kMaxShares);
  const int segments = is_long ? shares : short_bags;

  const auto has_several = [&](int next) { return tile.bounds[next + 1] - tile.bounds[next] > 1; };
  const bool is_singles = !is_long && count <= short_bags && tile.copies == 1 &&
                          tile.feature.pooling != Pooling::kMax &&
                          FindFirst(bag, bag + short_bags, has_several) == bag + short_bags;

  Pass& pass = shared.pass;
  static_assert(kMaxTileBags <= kThreads);
  if (const int cut = ThreadIndex() + 1; cut <= segments) {
    pass.cuts[cut] = is_long ? count * cut / shares : tile.bounds[bag + cut] - begin;
  }
  if (ThreadIndex() == 0) {
    pass.cuts[0] = 0;
    pass.first_bag = bag;
    pass.finished_bags = is_long ? left == count : short_bags;
    pass.segments = segments;
    pass.is_long = is_long;
    pass.is_singles = is_singles;
    pass.done = done;
    if (done == 0) pass.long_bag_rows = 0;
  }
  const bool guessed =
      bag == 0 && done == 0 && begin == tile.guessed_begin && count <= tile.guessed_count;
  if (!guessed) LoadIds(tile.problem, tile.feature, tile.problem.ids, begin, count, shared.window);
  CheckIds(tile, begin, count, shared.window);
  BlockBarrier();
}

// The groups take turns at the pass's segments, and write the bags that are finished.
SW_WAVE_FN void RunPass(Shared& shared) {
  Pass& pass = shared.pass;
  const Tile& tile = shared.tile;
  const FeaturePlan& feature = tile.feature;
  for (int first = 0; first < pass.segments; first += feature.groups) {
    Seat seat = OwnSeat(shared);
    int segment = first + seat.group;
    Pooled pooled = EmptyPool(feature.pooling);
    if (const Piece piece = PieceOf(tile, seat); segment < pass.segments && piece.count > 0) {
      if (pass.done > 0) LoadPiece(shared, seat, pooled);
      PoolRows(feature, shared.window, pass.cuts[segment], pass.cuts[segment + 1], piece, pooled);
    }
    seat = OwnSeat(shared);
    segment = first + seat.group;
    const bool active = segment < pass.segments;
    const bool counted = feature.pooling == Pooling::kMean || feature.pooling == Pooling::kMax;
    uint64_t rows = 0;
    if (active && counted)
      rows = CountRows(shared.window, pass.cuts[segment], pass.cuts[segment + 1]);
    if (pass.is_long) {
      if (active) StorePiece(feature, pooled, seat.lane, SliceOf(shared, seat.group));
      if (rows != 0 && seat.lane == 0) AtomicAdd(&pass.long_bag_rows, rows);
      if (pass.finished_bags == 0) return;
      BlockBarrier();
      MergeSlices(shared, pass.segments);
      rows = pass.long_bag_rows;
      BlockBarrier();
      if (segment == 0) LoadPiece(shared, seat, pooled);
    }
    if (counted) Finish(feature.pooling, static_cast<float>(rows), pooled);
#pragma unroll 1
    for (int copy = 0; copy < tile.copies; ++copy) {
      WriteResult(tile, segment < pass.finished_bags, pass.first_bag + segment + copy, pooled,
                  seat.lane, SliceOf(shared, seat.group));
    }
  }
}

// The same for bags of one id. One at a time they would leave too few rows in flight.
SW_WAVE_FN void RunSingles(Shared& shared) {
  const Pass& pass = shared.pass;
  const Tile& tile = shared.tile;
  const int groups = tile.feature.groups;
  for (int first = 0; first < pass.segments; first += kSingles * groups) {
    Seat seat = OwnSeat(shared);
    int slots[kSingles];
    Pooled sums[kSingles] = {};
#pragma unroll
    for (int i = 0; i < kSingles; ++i) {
      const int bag = first + i * groups + seat.group;
      slots[i] = bag < pass.segments && pass.cuts[bag] < pass.cuts[bag + 1] ? pass.cuts[bag] : -1;
    }
    if (const Piece piece = PieceOf(tile, seat); piece.count > 0) {
      SumSingles(tile.feature, shared.window, slots, piece, sums);
    }
    seat = OwnSeat(shared);
#pragma unroll
    for (int i = 0; i < kSingles; ++i) {
      const int bag = first + i * groups + seat.group;
      WriteResult(tile, bag < pass.segments, pass.first_bag + bag, sums[i], seat.lane,
                  SliceOf(shared, seat.group));
    }
  }
}

// Finds the block's tile, and loads its bounds and, in the same round trip, the ids that it
// probably starts with. The whole block calls this; it ends with a barrier.
SW_WAVE_FN void StartTile(const Arguments& arguments, Shared& shared) {
  const Share share = FindShare(arguments);
  static_assert(kMaxTileBags < kThreads);
  const int bag = ThreadIndex();
  int64_t bound = share.guessed_begin + bag;
  if (share.offsets != nullptr && bag <= share.bag_count) bound = share.offsets[bag];
  // The last wave has the fewest ids to wait for.
  if (ThreadIndex() == kThreads - 1) {
    DescribeTile(share, shared.tile);
    shared.window.found = {};
    shared.window.skipped_runs = 0;
  }
  if (ThreadIndex() < share.guessed_count) {
    LoadIds(*share.problem, *share.feature, share.ids, share.guessed_begin, share.guessed_count,
            shared.window);
  }
  TakeSeat(*share.feature, shared);
  if (bag <= share.bag_count) shared.tile.bounds[bag] = bound;
  BlockBarrier();
}

SW_WAVE_FN void RunBlock(const Arguments& arguments, Shared& shared) {
  const Tile& tile = shared.tile;
  StartTile(arguments, shared);
  int bag = 0;
  int64_t done = 0;
  while (true) {
    StartPass(shared, bag, done);
    const Pass& pass = shared.pass;
    if (pass.is_singles) {
      RunSingles(shared);
    } else {
      RunPass(shared);
    }
    bag = pass.first_bag + pass.finished_bags;
    done = pass.finished_bags > 0 ? 0 : pass.done + kWindowIds;
    if (bag == tile.bag_count) break;
    BlockBarrier();
  }

  if (ThreadIndex() == 0 && tile.reports) {
    Report(shared.window.found, arguments.tallies[tile.problem_index], *tile.problem.report);
  }
  SignalFinish(arguments.finish);
}

}  // namespace sidewarp::kernels::wave::lookup

#endif  // SIDEWARP_KERNELS_WAVE_LOOKUP_BLOCK_H_
