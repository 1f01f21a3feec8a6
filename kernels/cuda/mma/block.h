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

// Copies the block's segment to shared memory, a piece to a lane.
SW_WAVE_FN void FetchSegment(const Arguments& arguments, Segment& segment) {
  constexpr int kSequencePieces = sizeof(SequenceFields) / sizeof(Words);
  constexpr int kPieces = sizeof(Segment) / sizeof(Words);
  static_assert(kPieces <= wave::kWaveSize);
  if (arguments.plan != nullptr) WaitForEarlierLaunch();
  if (const int piece = ThreadIndex(); piece < wave::kWaveSize) {
    const auto* all = &As<SequenceFields>(PlanOf(arguments) + arguments.segments_at);
    const SequenceFields* own =
        all + (arguments.blocks_each.value != 0
                   ? arguments.blocks_each.Into(wave::BlockIndex())
                   : wave::FindOwner(all, arguments.segment_count, wave::BlockIndex()));
    const uint32_t problem_at =
        arguments.problem_at != Arguments::kSeveral ? arguments.problem_at : own->problem_at;
    const Words* from = piece < kSequencePieces ? reinterpret_cast<const Words*>(own) + piece
                                                : &As<Words>(PlanOf(arguments) + problem_at) +
                                                      (piece - kSequencePieces);
    if (piece < kPieces) reinterpret_cast<Words*>(&segment)[piece] = *from;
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

  const KeyRange first = segment.Window(segment.group.Into(work.first_row));
  const KeyRange last = segment.Window(segment.group.Into(work.first_row + work.rows - 1));
  work.seen_by_all = {last.begin, segment.mask.data == nullptr ? first.end : 0};
  const int begin = first.begin;
  const int end = last.end;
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
  const int last_usual =
      std::min(work.seen_by_all.end - C::kTileKeys, work.keys.end - 2 * C::kTileKeys);
  work.usual = {work.seen_by_all.begin, segment.whole_pieces ? last_usual + 1 : 0};
  work.scales_first = segment.softcap != 0 || segment.alibi_slopes != nullptr ||
                      segment.mask.data != nullptr || !KeepsOrder(segment.scale);
  return work;
}

// A block appends the new tokens among its own keys, so it waits for no other; blocks that share
// some write the same bytes. The first rows' blocks also take those that lie outside their window.
// The first tiles, whose copies `meanwhile` starts, get their new tokens directly.
template <class C, class Meanwhile>
SW_WAVE_FN void AppendOwnTokens(const std::byte* plan, const Work& work, Shared<C>& shared,
                                Meanwhile meanwhile) {
  const Segment& segment = shared.segment;
  KeyRange tokens = work.keys;
  if (work.first_row == 0 && work.split == 0) tokens.begin = 0;
  if (work.first_row == 0 && work.split == segment.splits.value - 1) tokens.end = segment.keys;
  tokens.begin = std::max(tokens.begin, segment.stored_keys);

  const int end = std::min(work.keys.end, work.tile_key + C::kStagesAhead * C::kTileKeys);
  Append<C::kThreads>(plan, segment, C::kStored, work.kv_head, tokens,
                      Shared<C>::QueryTile::kPieces, meanwhile, [&](const NewPiece& fresh) {
                        if (fresh.token < work.keys.begin || fresh.token >= end) return;
                        auto& stage = shared.stages[(fresh.token - work.tile_key) / C::kTileKeys];
                        auto& tile = fresh.is_value ? stage.values : stage.keys;
                        std::byte* piece =
                            tile.Piece(fresh.token % C::kTileKeys, fresh.offset / kPieceBytes);
                        fresh.StoreAt(piece + fresh.offset % kPieceBytes, C::kFloat8);
                      });
}

// Returns when the queries are ready for use, and the first tiles on their way. Queries and new
// tokens may lie in host memory, so they are asked for first, and together.
template <class C>
SW_WAVE_FN void LoadFirstInputs(const Arguments& arguments, bool clustered, Shared<C>& shared) {
  const Segment& segment = shared.segment;
  const Work work = FindWork<C>(segment, arguments.first_item);
  if (ThreadIndex() == 0) shared.work = work;
  AppendOwnTokens(PlanOf(arguments), work, shared, [&] {
    LoadQueries(work, clustered && work.split != 0 ? 0 : work.rows, shared);
#pragma unroll 1
    for (int tile = 0; tile < C::kStagesAhead; ++tile) {
      KeyLoader<C>::Load(PlanOf(arguments), work, tile, segment.stored_keys, shared);
    }
    DescribeRows(work, shared);
  });
  WaitForCopies<C::kStagesAhead - 1>();
  if (clustered) {
    ShareQueries(work, shared);
  } else {
    wave::BlockBarrier();
  }
  if constexpr (C::kFloat8) {
    NormalizeQueries(shared);
    wave::BlockBarrier();
  }
}

// A warp loads a stage again as soon as it has used it, and waits for no other warp.
template <class C>
  requires(!C::kTall)
SW_WAVE_FN void AttendTiles(const std::byte* plan, Warp<C>& warp, Shared<C>& shared) {
  const Work& work = shared.work;
  const int end = work.keys.end;
#pragma unroll 1
  for (int tile = 0, key = work.tile_key; key < end; ++tile, key += C::kTileKeys) {
    WaitForCopies<C::kStages - 1>();
    wave::WaveBarrier();
    const Hazards hazards = FindHazards(shared, shared.StageOf(tile), key);
    if (!hazards.idle) warp.Attend(shared, shared.StageOf(tile), key, hazards, [] {});
    wave::WaveBarrier();
    KeyLoader<C>::Load(plan, work, tile + C::kStages, kMaxCount, shared);
  }
}

// The block loads the next tile while it works on this one. After a usual tile that takes no
// branch, so its instructions can run while the tensor cores finish the first product.
template <class C>
  requires(C::kTall)
SW_WAVE_FN void AttendTiles(const std::byte* plan, Warp<C>& warp, Shared<C>& shared) {
  const Work& work = shared.work;
#pragma unroll 1
  for (int tile = 0, key = work.tile_key; key < work.keys.end; ++tile, key += C::kTileKeys) {
    const bool usual =
        key >= work.usual.begin && key < work.usual.end && KeyLoader<C>::IsListed(tile + 1);
    WaitForCopies<0>();
    wave::BlockBarrier();
    Hazards hazards;
    if (!usual) [[unlikely]] {
      KeyLoader<C>::Load(plan, work, tile + 1, kMaxCount, shared);
      hazards = FindHazards(shared, shared.StageOf(tile), key);
      if (hazards.idle) continue;
    }
    warp.Attend(shared, shared.StageOf(tile), key, hazards,
                [&] { KeyLoader<C>::LoadWholeIf(usual, tile + 1, shared); });
  }
}

template <class C>
SW_WAVE_FN void Attend(const Arguments& arguments, Shared<C>& shared) {
  FetchSegment(arguments, shared.segment);
  const bool clustered = !C::kTall && arguments.clustered;
  LoadFirstInputs(arguments, clustered, shared);
  Warp<C> warp(shared);
  AttendTiles(PlanOf(arguments), warp, shared);

  WaitForCopies<0>();  // The results take the inputs' place.
  const bool wrote = WriteRows(warp, shared, *arguments.scratch, clustered);
  if (wrote) wave::SignalFinish(arguments.finish);
  if (clustered) ClusterBarrier();  // The others may still be reading this block's results.
}

SW_WAVE_FN void AppendOnly(const Arguments& arguments, Segment& segment) {
  FetchSegment(arguments, segment);
  const int block = wave::BlockIndex() - segment.first_block;
  const int begin = segment.stored_keys + block / segment.kv_heads.value * kAppendTokens;
  const int kv_head = segment.first_kv_head + block % segment.kv_heads.value;
  const int row_bytes =
      std::max(segment.head_dim, segment.value_dim) * static_cast<int>(SizeOf(segment.dtype));
  Append<kAppendThreads>(
      PlanOf(arguments), segment, segment.stored_dtype, kv_head,
      {begin, std::min(begin + kAppendTokens, segment.keys)},
      (row_bytes + kPieceBytes - 1) / kPieceBytes, [] {}, [](const NewPiece&) {});
  wave::SignalFinish(arguments.finish);
}

}  // namespace sidewarp::kernels::mma

#endif  // SIDEWARP_KERNELS_CUDA_MMA_BLOCK_H_
