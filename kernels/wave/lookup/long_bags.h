// The bags that a whole block works on: long ones, whose ids it shares out, and those of shared
// features, whose copies it does.
#ifndef SIDEWARP_KERNELS_WAVE_LOOKUP_LONG_BAGS_H_
#define SIDEWARP_KERNELS_WAVE_LOOKUP_LONG_BAGS_H_

#include "kernels/wave/lookup/block_memory.h"

namespace sidewarp::kernels::wave::lookup {

// More groups of a wave on one bag would take longer to merge than they save.
inline constexpr int kMaxShares = 4;

// A short bag goes to one group, and so gets the bits that it would have got on its own.
SW_WAVE_FN LongBag ShareOut(const FeaturePlan& feature, int64_t begin, int64_t end) {
  if (end - begin <= kMaxShortBag) return {begin, end, kMaxShortBag, /*shares=*/1, /*waves=*/1};
  const int64_t turn = Min<int64_t>((end - begin + kWaves - 1) / kWaves, kWindowIds);
  return {begin, end, static_cast<int>(turn), Min<int>(feature.wave_groups, kMaxShares), kWaves};
}

// Each group pools its share of the wave's window into its slice.
template <class Reader, bool kMax>
SW_WAVE_FN void PoolShare(const Tile& tile, int shares, WaveMemory& memory) {
  const Seat seat = FindSeat(tile.feature);
  const Piece piece = PieceOf<Reader>(tile, seat.lane);
  if (seat.group >= shares || piece.count <= 0) return;
  const Window& window = memory.window;
  Quad* const slice = memory.slices.Of(tile.feature, seat.group);
  Pooled pooled = {};
#pragma unroll
  for (int i = 0; i < Reader::kColumns / 4; ++i) {
    pooled.quads[i] = slice[seat.lane * (Reader::kColumns / 4) + i];
  }
  PoolRows<Reader, kMax>(window, window.cuts[seat.group], window.cuts[seat.group + 1], piece,
                         pooled);
  StorePiece<Reader::kColumns>(pooled, seat.lane, slice);
}

// The waves take turns at the bag's ids. What each group has pooled is left in its slice.
template <int kVariant>
SW_WAVE_FN void PoolShares(Shared& shared) {
  const Tile& tile = shared.tile;
  LongBag& bag = shared.long_bag;
  WaveMemory& memory = shared.waves[WaveIndex()];
  StorePiece<kMaxPieceColumns>(EmptyPool(tile.feature.pooling == Pooling::kMax), LaneIndex(),
                               memory.slices.quads);
#pragma unroll 1
  for (int turn = WaveIndex();; turn += kWaves) {
    const int64_t begin = bag.begin + int64_t{turn} * bag.turn;
    if (begin >= bag.end) return;
    const auto count = static_cast<int>(Min<int64_t>(bag.end - begin, bag.turn));
    FillWindow(tile, begin, count, bag.shares, count * (LaneIndex() + 1) / bag.shares,
               memory.window, shared.found());
    if (LaneIndex() == 0) bag.rows[WaveIndex()] += memory.window.cuts[bag.shares];
    VisitPooling<kVariant>(tile.feature, [&]<class Reader>(Reader, auto max) {
      PoolShare<Reader, max>(tile, bag.shares, memory);
    });
    WaveBarrier();
  }
}

// Pools the groups' slices, in their order, and leaves the finished result in the very first.
SW_WAVE_FN void MergeShares(Shared& shared) {
  static_assert(kMaxLanes * kPieceQuads <= kThreads);
  const FeaturePlan& feature = shared.tile.feature;
  const int index = ThreadIndex();
  if (4 * index >= shared.tile.column_count) return;
  const bool max = feature.pooling == Pooling::kMax;
  Quad& first = shared.waves[0].slices.quads[index];
  Pooled merged = {{first}};
  int64_t rows = 0;
#pragma unroll 1
  for (int wave = 0; wave < shared.long_bag.waves; ++wave) {
    rows += shared.long_bag.rows[wave];
#pragma unroll 1
    for (int group = wave == 0 ? 1 : 0; group < shared.long_bag.shares; ++group) {
      const Quad share = shared.waves[wave].slices.Of(feature, group)[index];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        merged[i] = max ? MaxOrNan(merged[i], share.at[i]) : merged[i] + share.at[i];
      }
    }
  }
  Finish<4>(feature.pooling, static_cast<float>(rows), merged);
  first = merged.quads[0];
}

// Writes the merged result as the tile's `bag` or, for a shared feature, as all of its results.
SW_WAVE_FN void WriteMerged(const Shared& shared, int bag) {
  const Tile& tile = shared.tile;
  const Seat seat = FindSeat(tile.feature);
  if (seat.group == Seat::kNoGroup) return;
  const int groups = tile.feature.wave_groups;
  const int copies = tile.feature.shared ? ResultCount(tile) : 1;
  const Outlet outlet = FindOutlet<4>(tile);
#pragma unroll 1
  for (int copy = WaveIndex() * groups + seat.group; copy < copies; copy += kWaves * groups) {
    WriteSlice(tile, outlet.route, shared.waves[0].slices.quads, seat.lane,
               outlet.first + (tile.first_result + bag + copy) * outlet.pitch);
  }
}

// The whole block calls this; it ends with a barrier. All but `bag` is read anew from shared
// memory, as the rows leave no registers to keep it in.
template <int kVariant>
SW_WAVE_FN void RunLongBags(Shared& shared) {
  const Tile& tile = shared.tile;
#pragma unroll 1
  for (int bag = 0;; ++bag) {
    const bool is_shared = tile.feature.shared;
    const int64_t* const offsets = tile.offsets + (is_shared ? 0 : tile.first_result);
    const int bags = is_shared ? 1 : ResultCount(tile);
    bag = FindFirst(bag, bags, [&](int next) {
      return is_shared || offsets[next + 1] - offsets[next] > kMaxShortBag;
    });
    if (bag == bags) return;
    if (ThreadIndex() == 0)
      shared.long_bag = ShareOut(tile.feature, offsets[bag], offsets[bag + 1]);
    BlockBarrier();
    PoolShares<kVariant>(shared);
    BlockBarrier();
    MergeShares(shared);
    BlockBarrier();
    WriteMerged(shared, bag);
    BlockBarrier();
  }
}

}  // namespace sidewarp::kernels::wave::lookup

#endif  // SIDEWARP_KERNELS_WAVE_LOOKUP_LONG_BAGS_H_
