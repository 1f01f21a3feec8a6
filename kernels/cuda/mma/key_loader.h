// Brings a block's keys and values into shared memory, tile after tile.
#ifndef SIDEWARP_KERNELS_CUDA_MMA_KEY_LOADER_H_
#define SIDEWARP_KERNELS_CUDA_MMA_KEY_LOADER_H_
#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "kernels/cuda/mma/block_memory.h"
#include "kernels/cuda/mma/pages.h"

namespace sidewarp::kernels::mma {

// Whatever lies outside the block's keys, or beyond a row's dims, is not read and becomes zeros.
template <class C>
class KeyLoader {
 public:
  using Stage = Shared<C>::Stage;
  using KeyTile = Shared<C>::KeyTile;

  SW_WAVE_FN KeyLoader(const std::byte* plan, const Segment& segment, const Work& work)
      : next_key_(work.tile_key) {
    if (segment.pages.pool != nullptr && next_key_ < work.keys.end) {
      cursor_ = PageCursor(plan, segment.pages, work.kv_head, next_key_);
    }
  }

  // Commits one group of copies: the next tile, if there is one. In the first tiles, which are
  // asked for before the append, it leaves out the new tokens.
  template <bool kBeforeAppend>
  SW_WAVE_FN void LoadNext(const std::byte* plan, const Segment& segment, const Work& work,
                           Stage& stage) {
    if (next_key_ < work.keys.end) {
      Source keys = {cursor_.Key(segment.pages), segment.pages.key_row_bytes};
      Source values = {cursor_.Value(segment.pages), segment.pages.value_row_bytes};
      const bool paged = segment.pages.pool != nullptr;
      if (!paged) {
        keys = {segment.k.At(work.sequence, next_key_, work.kv_head), segment.k.token_stride};
        values = {segment.v.At(work.sequence, next_key_, work.kv_head), segment.v.token_stride};
      }
      keys.row_bytes = segment.head_dim * C::kStoredBytes;
      values.row_bytes = segment.value_dim * C::kStoredBytes;

      const KeyRange rows = {work.keys.begin - next_key_, work.keys.end - next_key_};
      const int stored_rows = kBeforeAppend ? segment.stored_keys - next_key_ : C::kTileKeys;
      if (!segment.aligned) [[unlikely]] {
        CopyUnaligned(keys, rows, stage.keys);
        CopyUnaligned(values, rows, stage.values);
      } else if (C::kTall && !kBeforeAppend && rows.begin <= 0 && rows.end >= C::kTileKeys) {
        // Only prompts are short of instructions.
        Copy(keys, {0, C::kTileKeys}, C::kTileKeys, stage.keys);
        Copy(values, {0, C::kTileKeys}, C::kTileKeys, stage.values);
      } else {
        Copy(keys, rows, stored_rows, stage.keys);
        Copy(values, rows, stored_rows, stage.values);
      }
      next_key_ += C::kTileKeys;
      // A page's number is read a tile ahead, so that no copy waits for it.
      if (paged && next_key_ < work.keys.end) cursor_.Advance(plan, segment.pages, C::kTileKeys);
    }
    CommitCopies();
  }

 private:
  static_assert(kPageTokenStep % C::kTileKeys == 0);
  static constexpr int kRowThreads = std::min(KeyTile::kPieces, C::kThreads);
  static constexpr int kRowsAtOnce = C::kThreads / kRowThreads;

  struct Source {
    const std::byte* first_row;
    int64_t stride;
    int row_bytes;
  };

  static SW_WAVE_FN void Copy(const Source& source, KeyRange rows, int stored_rows, KeyTile& tile) {
    const int first_row = ThreadIndex() / kRowThreads % kRowsAtOnce;
#pragma unroll
    for (int i = 0; i < KeyTile::kPieces / kRowThreads; ++i) {
      const int piece = i * kRowThreads + ThreadIndex() % kRowThreads;
      const int bytes = BytesInPiece(source.row_bytes, piece);
      const std::byte* from = source.first_row + first_row * source.stride + piece * kPieceBytes;
#pragma unroll
      for (int down = 0; down < C::kTileKeys; down += kRowsAtOnce) {
        const int row = first_row + down;
        const bool wanted = row >= rows.begin && row < rows.end;
        if (!wanted || row < stored_rows) {
          CopyAsync(tile.Piece(first_row + down % 8, piece) + down / 8 * 8 * KeyTile::kRowBytes,
                    from, wanted ? bytes : 0);
        }
        from += kRowsAtOnce * source.stride;
      }
    }
  }

  // Pages are always aligned, so there are no new tokens to leave out.
  static SW_WAVE_FN void CopyUnaligned(const Source& source, KeyRange rows, KeyTile& tile) {
#pragma unroll 1
    for (int i = ThreadIndex(); i < C::kTileKeys * KeyTile::kPieces; i += C::kThreads) {
      const int row = i / KeyTile::kPieces;
      const int piece = i % KeyTile::kPieces;
      const bool wanted = row >= rows.begin && row < rows.end;
      CopyPiece(tile.Piece(row, piece),
                source.first_row + row * source.stride + piece * kPieceBytes,
                wanted ? BytesInPiece(source.row_bytes, piece) : 0);
    }
  }

  PageCursor cursor_;
  int next_key_;
};

}  // namespace sidewarp::kernels::mma

#endif  // SIDEWARP_KERNELS_CUDA_MMA_KEY_LOADER_H_
