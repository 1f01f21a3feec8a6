// What one block of a lookup launch does. plan.h explains tiles, groups and pieces.
//
// A lookup does two operations for each element that it reads, so it runs at the speed of memory
// as long as enough rows are in flight. A block waits for its bags' bounds, then for their ids,
// and from then on only for rows.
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
  int64_t done;            // A long bag's ids in earlier windows.
  uint64_t long_bag_rows;  // Those of all its ids so far that were not skipped.
  uint16_t cuts[kMaxTileBags + 1];
};

// The block's shared memory.
struct Shared {
  Tile tile;
  Pass pass;
  Window window;
  Quad slices[kThreads * kPieceQuads];  // One for each group.
};

// A thread's place in the block. No group reaches across two waves.
struct Seat {
  // For the lanes that are left over at the end of a wave.
  static constexpr int kNoGroup = kMaxTileBags;

  int group;
  int lane;
};

SW_WAVE_FN Seat FindSeat(const FeaturePlan& feature) {
  static_assert(kMaxLanes <= kWaveSize && kThreads % kWaveSize == 0);
  const int wave_groups = feature.groups / (kThreads / kWaveSize);
  const int group_in_wave = LaneIndex() / feature.lanes;
  const int group = ThreadIndex() / kWaveSize * wave_groups + group_in_wave;
  return {.group = group_in_wave < wave_groups ? group : Seat::kNoGroup,
          .lane = LaneIndex() - group_in_wave * feature.lanes};
}

SW_WAVE_FN Quad* SliceOf(Shared& shared, int group) {
  const int first_quad = group * shared.tile.feature.lanes * kPieceQuads;
  return shared.slices + first_quad;
}

// A group pools the window's rows [begin, end) into its slice, on top of what is there if `resume`.
SW_WAVE_FN void PoolIntoSlice(Shared& shared, Seat seat, int begin, int end, bool resume) {
  const Tile& tile = shared.tile;
  const int columns = PieceColumns(tile.feature.format);
  const int column = seat.lane * columns;
  if (column >= tile.column_count) return;
  Quad* const quads = SliceOf(shared, seat.group) + column / 4;

  Pooled pooled = EmptyPool(tile.feature.pooling);
  if (resume) {
#pragma unroll
    for (int i = 0; i < kPieceQuads; ++i) {
      if (i == 0 || 4 * i < columns) pooled.quads[i] = quads[i];
    }
  }
  const Piece piece = {.first = static_cast<unsigned>(tile.first_column + column),
                       .count = tile.column_count - column};
  PoolRows(tile.feature, shared.window, begin, end, piece, pooled);
#pragma unroll
  for (int i = 0; i < kPieceQuads; ++i) {
    if (i == 0 || 4 * i < columns) quads[i] = pooled.quads[i];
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
  const int count = left < kWindowIds ? static_cast<int>(left) : kWindowIds;
  const int shares = tile.feature.groups < kMaxShares ? tile.feature.groups : kMaxShares;
  const int segments = is_long ? shares : short_bags;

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
    pass.done = done;
    if (done == 0) pass.long_bag_rows = 0;
  }
  FillWindow(tile, begin, count, shared.window);
  BlockBarrier();
}

// The groups take turns at the pass's segments, and write the bags that are finished.
SW_WAVE_FN void RunPass(Shared& shared, Seat seat) {
  Pass& pass = shared.pass;
  const FeaturePlan& feature = shared.tile.feature;
  for (int first = 0; first < pass.segments; first += feature.groups) {
    const int segment = first + seat.group;
    float row_count = 0;
    if (segment < pass.segments) {
      PoolIntoSlice(shared, seat, pass.cuts[segment], pass.cuts[segment + 1], pass.done > 0);
    }
    WaveBarrier();
    if (segment < pass.segments && feature.pooling != Pooling::kSum) {
      const int rows = CountRows(shared.window, pass.cuts[segment], pass.cuts[segment + 1]);
      if (pass.is_long && seat.lane == 0) AtomicAdd(&pass.long_bag_rows, rows);
      row_count = static_cast<float>(rows);
    }
    if (pass.is_long && pass.finished_bags > 0) {
      BlockBarrier();
      MergeSlices(shared, pass.segments);
      row_count = static_cast<float>(pass.long_bag_rows);
      BlockBarrier();
    }
    if (segment < pass.finished_bags) {
      WriteSlice(shared.tile, pass.first_bag + segment, SliceOf(shared, seat.group), row_count,
                 seat.lane);
    }
    WaveBarrier();
  }
}

SW_WAVE_FN void RunBlock(const Arguments& arguments, Shared& shared) {
  const Tile& tile = shared.tile;
  if (ThreadIndex() < kWaveSize) FindTile(arguments, shared.tile);
  if (ThreadIndex() == 0) {
    shared.window.first_bad_position = BadIdReport::kNone;
    shared.window.bad_count = 0;
    shared.window.skipped_count = 0;
  }
  BlockBarrier();

  const Seat seat = FindSeat(tile.feature);
  int bag = 0;
  int64_t done = 0;
  while (true) {
    StartPass(shared, bag, done);
    RunPass(shared, seat);
    const Pass& pass = shared.pass;
    bag = pass.first_bag + pass.finished_bags;
    done = pass.finished_bags > 0 ? 0 : pass.done + kWindowIds;
    if (bag == tile.bag_count) break;
    BlockBarrier();
  }

  // Every slice of a bag sees its bad ids, and the first speaks for them all.
  if (ThreadIndex() == 0 && tile.first_column == 0 && shared.window.bad_count != 0) {
    ReportBadIds(shared.window.first_bad_position, shared.window.bad_count,
                 arguments.tallies[tile.problem_index], *tile.problem.report);
  }
  SignalFinish(arguments.finish);
}

}  // namespace sidewarp::kernels::wave::lookup

#endif  // SIDEWARP_KERNELS_WAVE_LOOKUP_BLOCK_H_
