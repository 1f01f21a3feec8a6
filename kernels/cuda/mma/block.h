// What one block does, in the kernel that attends and in the one that only appends.
#ifndef SIDEWARP_KERNELS_CUDA_MMA_BLOCK_H_
#define SIDEWARP_KERNELS_CUDA_MMA_BLOCK_H_
#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "kernels/cuda/mma/key_loader.h"
#include "kernels/cuda/mma/output.h"
#include "kernels/cuda/mma/queries.h"
#include "kernels/cuda/mma/warp.h"
#include "kernels/wave/finish.h"

namespace sidewarp::kernels::mma {

SW_WAVE_FN const std::byte* PlanOf(const Arguments& arguments) {
  return arguments.plan != nullptr ? arguments.plan : arguments.inline_plan;
}

// Copies the block's segment to shared memory, all of it in one round of loads.
SW_WAVE_FN void FetchSegment(const Arguments& arguments, Segment& segment) {
  static_assert(sizeof(Segment) <= wave::kWaveSize * sizeof(Words));
  if (arguments.plan != nullptr) WaitForEarlierLaunch();
  if (ThreadIndex() < wave::kWaveSize) {
    const Segment* all = &As<Segment>(PlanOf(arguments) + arguments.segments_at);
    const Segment* own =
        all + (arguments.blocks_each.value != 0
                   ? arguments.blocks_each.Into(wave::BlockIndex())
                   : wave::FindOwner(all, arguments.segment_count, wave::BlockIndex()));
    if (ThreadIndex() < static_cast<int>(sizeof(Segment) / sizeof(Words))) {
      reinterpret_cast<Words*>(&segment)[ThreadIndex()] =
          reinterpret_cast<const Words*>(own)[ThreadIndex()];
    }
  }
  wave::BlockBarrier();
}

// Late rows come first, as they see the most keys.
template <class C>
SW_WAVE_FN Work FindWork(const Segment& segment, int first_item) {
  int rest = wave::BlockIndex() - segment.first_block;
  const auto take = [&rest](const Divisor& count) {
    const int all = rest;
    rest = count.Into(all);
    return all - rest * count.value;
  };
  Work work;
  work.split = take(segment.splits);
  work.item = rest;
  rest += first_item;
  work.kv_head = segment.first_kv_head + take(segment.kv_heads);
  work.first_row = (segment.row_tiles.value - 1 - take(segment.row_tiles)) * C::kTileRows;
  work.sequence = rest;
  work.rows = std::min(segment.queries * segment.group.value - work.first_row, int{C::kTileRows});

  const int begin = segment.Window(segment.group.Into(work.first_row)).begin;
  const int end = segment.Window(segment.group.Into(work.first_row + work.rows - 1)).end;
  const int first_tile = begin / C::kTileKeys;
  const int tiles = (end + C::kTileKeys - 1) / C::kTileKeys - first_tile;
  const int each = segment.splits.Into(tiles);
  const auto start_of = [&](int split) {
    // The first splits take the tiles that are left over, as the last may have to append.
    const int before = split * each + std::min(split, tiles - each * segment.splits.value);
    return Clamp((first_tile + before) * C::kTileKeys, begin, end);
  };
  work.keys = {start_of(work.split), start_of(work.split + 1)};
  work.tile_key = work.keys.begin < work.keys.end ? work.keys.begin & -C::kTileKeys : work.keys.end;
  return work;
}

// A block appends the new tokens among its own keys, so it waits for no other; blocks that share
// some write the same bytes. The first rows' blocks also take those that lie outside their window.
// The first tiles, whose copies are under way, get their new tokens directly.
template <class C>
SW_WAVE_FN void AppendOwnTokens(const std::byte* plan, const Work& work, Shared<C>& shared) {
  const Segment& segment = shared.segment;
  KeyRange tokens = work.keys;
  if (work.first_row == 0 && work.split == 0) tokens.begin = 0;
  if (work.first_row == 0 && work.split == segment.splits.value - 1) tokens.end = segment.keys;
  tokens.begin = std::max(tokens.begin, segment.stored_keys);
  if (tokens.begin >= tokens.end) return;

  const int end = std::min(work.keys.end, work.tile_key + C::kStages * C::kTileKeys);
  Append<C::kThreads>(
      plan, segment, C::kStored, work.kv_head, tokens, Shared<C>::QueryTile::kPieces,
      [&](const NewPiece& fresh) {
        if (fresh.token < work.keys.begin || fresh.token >= end) return;
        auto& stage = shared.in.stages[(fresh.token - work.tile_key) / C::kTileKeys];
        auto& tile = fresh.is_value ? stage.values : stage.keys;
        std::byte* piece = tile.Piece(fresh.token % C::kTileKeys, fresh.offset / kPieceBytes);
        fresh.StoreAt(piece + fresh.offset % kPieceBytes, C::kFloat8);
      });
}

template <class C>
SW_WAVE_FN void Attend(const Arguments& arguments, Shared<C>& shared) {
  FetchSegment(arguments, shared.segment);
  const Segment& segment = shared.segment;

  // Queries and new tokens may lie in host memory, so all first loads are in flight together.
  const Work own = FindWork<C>(segment, arguments.first_item);
  if (ThreadIndex() == 0) shared.work = own;
  KeyLoader<C> loader(PlanOf(arguments), segment, own);
  LoadQueries(own, shared);
#pragma unroll 1
  for (int stage = 0; stage < C::kStages; ++stage) {
    loader.template LoadNext<true>(PlanOf(arguments), segment, own, shared.in.stages[stage]);
  }
  AppendOwnTokens(PlanOf(arguments), own, shared);
  DescribeRows(own, shared);
  if constexpr (C::kFloat8) {
    WaitForCopies<C::kStages - 1>();
    wave::BlockBarrier();
    NormalizeQueries(shared);
  }
  wave::BlockBarrier();

  const Work& work = shared.work;
  Warp<C> warp(shared);
  int stage = 0;
#pragma unroll 1
  for (int key = work.tile_key; key < work.keys.end; key += C::kTileKeys) {
    WaitForCopies<C::kStages - 1>();
    wave::BlockBarrier();
    warp.Attend(shared, shared.in.stages[stage], key);
    // A second barrier lets a stage be refilled at once, which keeps more bytes in flight.
    wave::BlockBarrier();
    loader.template LoadNext<false>(PlanOf(arguments), segment, work, shared.in.stages[stage]);
    stage = stage == C::kStages - 1 ? 0 : stage + 1;
  }

  // The results take the inputs' place. Without keys, nobody has waited for the queries yet.
  WaitForCopies<0>();
  wave::BlockBarrier();
  warp.Store(work.rows, shared.out);
  wave::BlockBarrier();
  if (WriteRows(shared, *arguments.scratch)) wave::SignalFinish(arguments.finish);
}

SW_WAVE_FN void AppendOnly(const Arguments& arguments, Segment& segment) {
  FetchSegment(arguments, segment);
  const int block = wave::BlockIndex() - segment.first_block;
  const int begin = segment.stored_keys + block / segment.kv_heads.value * kAppendTokens;
  const int kv_head = segment.first_kv_head + block % segment.kv_heads.value;
  const int row_bytes =
      std::max(segment.head_dim, segment.value_dim) * static_cast<int>(SizeOf(segment.dtype));
  Append<kAppendThreads>(PlanOf(arguments), segment, segment.stored_dtype, kv_head,
                         {begin, std::min(begin + kAppendTokens, segment.keys)},
                         (row_bytes + kPieceBytes - 1) / kPieceBytes, [](const NewPiece&) {});
  wave::SignalFinish(arguments.finish);
}

}  // namespace sidewarp::kernels::mma

#endif  // SIDEWARP_KERNELS_CUDA_MMA_BLOCK_H_
