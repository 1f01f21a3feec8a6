// Brings a block's keys and values into shared memory, tile after tile.
#ifndef SIDEWARP_KERNELS_CUDA_MMA_KEY_LOADER_H_
#define SIDEWARP_KERNELS_CUDA_MMA_KEY_LOADER_H_
#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "kernels/cuda/mma/block_memory.h"
#include "kernels/cuda/mma/pages.h"

namespace sidewarp::kernels::mma {

// Each team loads its own rows of a tile. Whatever lies outside the block's keys, or beyond a row's
// dims, is not read and becomes zeros.
template <class C>
class KeyLoader {
 public:
  // Commits one group of copies: the block's next `tile`, if there is one. Keys from `stored_keys`
  // on are left out. The whole team calls it, for each tile from 0 on.
  static SW_WAVE_FN void Load(const std::byte* plan, const Work& work, int tile, int stored_keys,
                              Shared<C>& shared) {
    const int key = work.tile_key + tile * C::kTileKeys + Team<C>::FirstKey();
    if (Team<C>::Agree(key < work.keys.end)) {
      if (!IsListed(tile)) ListTiles(plan, work, key, shared);
      const Rows rows = {work.keys.begin - key, work.keys.end - key, stored_keys - key};
      const bool whole = rows.begin <= 0 && std::min(rows.end, rows.stored) >= C::kStepKeys;
      if (!shared.segment.whole_pieces) [[unlikely]] {
        ForKeysAndValues(tile, shared, [&](auto from, auto& to) { CopyAnyBytes(from, rows, to); });
      } else if (!C::kTall && Team<C>::Agree(whole)) {
        ForKeysAndValues(tile, shared, [](auto from, auto& to) { CopyPieces(from, All{}, to); });
      } else {
        ForKeysAndValues(tile, shared, [&](auto from, auto& to) { CopyPieces(from, rows, to); });
      }
    }
    CommitCopies();
  }

  // Whether the tiles before this one have left its place in the list.
  static SW_WAVE_FN bool IsListed(unsigned tile) { return tile % kListedTiles != 0; }

  // Like Load, without a branch. REQUIRES, if `wanted`: the tile is listed, and has whole_pieces
  // and no row to leave out.
  static SW_WAVE_FN void LoadWholeIf(bool wanted, int tile, Shared<C>& shared) {
    ForKeysAndValues(tile, shared, [&](auto from, auto& to) { CopyPieces(from, All{wanted}, to); });
    CommitCopies();
  }

 private:
  using KeyTile = Shared<C>::KeyTile;

  static_assert(kPageTokenStep % C::kStepKeys == 0);
  static constexpr int kRowThreads = std::min(KeyTile::kPieces, Team<C>::kThreads);
  static constexpr int kRowsAtOnce = Team<C>::kThreads / kRowThreads;
  static_assert(kRowsAtOnce <= C::kStepKeys);

  struct Source {
    const std::byte* first_row;
    int64_t stride;
    int row_bytes;
  };

  // Which of the team's rows to write, and which of those to read. The others become zeros.
  struct Rows {
    SW_WAVE_FN bool Writes(int row) const { return !Reads(row) || row < stored; }
    SW_WAVE_FN bool Reads(int row) const { return row >= begin && row < end; }
    int begin, end, stored;
  };
  struct All {
    SW_WAVE_FN bool Writes(int) const { return wanted; }
    SW_WAVE_FN bool Reads(int) const { return true; }
    bool wanted = true;
  };

  template <class Copy>
  static SW_WAVE_FN void ForKeysAndValues(unsigned tile, Shared<C>& shared, Copy copy) {
    const Segment& segment = shared.segment;
    const KeyAndValue first = shared.tiles[C::WarpShare()][tile % kListedTiles];
    const Source keys = {first.key, segment.key_stride, segment.head_dim * C::kStoredBytes};
    const Source values = {first.value, segment.value_stride, segment.value_dim * C::kStoredBytes};
    copy(keys, shared.StageOf(tile).keys);
    copy(values, shared.StageOf(tile).values);
  }

  // Finds many tiles at once, so that the others cost few instructions and wait for no page number.
  static SW_WAVE_FN void ListTiles(const std::byte* plan, const Work& work, int first_key,
                                   Shared<C>& shared) {
    const Segment& segment = shared.segment;
    const int entry = Team<C>::Member();
    const int key = first_key + entry * C::kTileKeys;
    if (entry < kListedTiles && key < work.keys.end) {
      shared.tiles[C::WarpShare()][entry] =
          segment.pages.pool != nullptr
              ? FindInPages(plan, segment, work.kv_head, key)
              : KeyAndValue{segment.k.At(work.sequence, segment.first_key + key, work.kv_head),
                            segment.v.At(work.sequence, segment.first_key + key, work.kv_head)};
    }
    Team<C>::Barrier();
  }

  // REQUIRES: the segment has whole_pieces.
  template <class Which>
  static SW_WAVE_FN void CopyPieces(const Source& source, Which rows, KeyTile& tile) {
    const auto member = static_cast<unsigned>(Team<C>::Member());
    const int first_row = static_cast<int>(member / kRowThreads);
    const auto stride = static_cast<uint32_t>(source.stride);
#pragma unroll
    for (int i = 0; i < KeyTile::kPieces / kRowThreads; ++i) {
      const int piece = i * kRowThreads + static_cast<int>(member % kRowThreads);
      const int in_row = piece * kPieceBytes;
      const std::byte* from = source.first_row + (first_row * stride + in_row);
#pragma unroll
      for (int down = 0; down < C::kStepKeys; down += kRowsAtOnce) {
        CopyAsyncIf(rows.Writes(first_row + down),
                    tile.Piece(Team<C>::FirstKey() + first_row + down % 8, piece) +
                        down / 8 * 8 * KeyTile::kRowBytes,
                    from + uint64_t{stride} * down,
                    in_row >= source.row_bytes || !rows.Reads(first_row + down));
      }
    }
  }

  static SW_WAVE_FN void CopyAnyBytes(const Source& source, Rows rows, KeyTile& tile) {
#pragma unroll 1
    for (unsigned i = Team<C>::Member(); i < C::kStepKeys * KeyTile::kPieces;
         i += Team<C>::kThreads) {
      const int row = static_cast<int>(i / KeyTile::kPieces);
      const int piece = static_cast<int>(i % KeyTile::kPieces);
      const int in_row = piece * kPieceBytes;
      if (!rows.Writes(row)) continue;
      CopyPiece(tile.Piece(Team<C>::FirstKey() + row, piece),
                source.first_row + row * source.stride + in_row,
                rows.Reads(row) ? BytesInPiece(source.row_bytes, piece) : 0);
    }
  }
};

}  // namespace sidewarp::kernels::mma

#endif  // SIDEWARP_KERNELS_CUDA_MMA_KEY_LOADER_H_
