// A matrix in LDS, which comes straight from memory and is read into RegisterTiles.
#ifndef SIDEWARP_KERNELS_HIP_TILES_LDS_TILE_H_
#define SIDEWARP_KERNELS_HIP_TILES_LDS_TILE_H_
#include <cstddef>
#include <cstdint>

#include "kernels/hip/tiles/register_tile.h"

namespace sidewarp::kernels::hip {

template <DType kType, int kRows, int kColumns>
class LdsTile {
 public:
  // Starts part `part` of kParts of the copy. `source(row, byte)` gives that byte's address.
  template <int kParts, class Source>
  SW_WAVE_FN void StartCopy(int part, Source source) {
    // The hardware fixes where a lane's word lands, so the swizzle is applied to its source.
    constexpr uint32_t kLineBytes = 4 * wave::kWaveSize;
    constexpr uint32_t kLines = sizeof bytes_ / kLineBytes / kParts;
    static_assert(size_t{kLines} * kLineBytes * kParts == sizeof bytes_);
    const uint32_t own = 4 * (Pinned(wave::ThreadIndex()) & (wave::kWaveSize - 1));
    const uint32_t first_line = Uniform(Pinned(part)) % uint32_t{kParts} * kLines;
#pragma unroll
    for (uint32_t i = 0; i < kLines; ++i) {
      const uint32_t line = first_line + i;
      const uint32_t row = line * (kLineBytes / kRowBytes) + own / kRowBytes;
      StartCopyToLds(&bytes_[size_t{line} * kLineBytes],
                     source(static_cast<int>(row), own % kRowBytes ^ Swizzle(row)));
    }
  }

  // REQUIRES: the corner is a multiple of 16 rows and of 32 columns.
  template <int kTileRows, int kTileColumns>
  SW_WAVE_FN RegisterTile<kType, kTileRows, kTileColumns> Read(int first_row,
                                                               int first_column) const {
    return RegisterTile<kType, kTileRows, kTileColumns>::From([&](uint32_t row, uint32_t column) {
      const uint32_t byte = (first_column + column) * kElementBytes ^ Swizzle(row);
      return ReadLds<Piece<kType>>(&bytes_[(first_row + row) * kRowBytes + byte]);
    });
  }

 private:
  static constexpr uint32_t kElementBytes = SizeOf(kType);
  static constexpr uint32_t kRowBytes = kColumns * kElementBytes;
  static_assert(sizeof(Piece<kType>) == 16, "the swizzles are made for ds_read_b128");
  static_assert(kRowBytes == 64 || kRowBytes == 128 || kRowBytes == 256);

  // What a row's byte offsets are XORed with, so that each phase of a read covers all banks, of 32
  // or of 64. Two rows of 64 bytes lie side by side in the banks, and share one.
  SW_WAVE_FN static uint32_t Swizzle(uint32_t row) {
    return (kRowBytes == 64 ? row / 2 : row) * 16 % kRowBytes;
  }

  alignas(256) std::byte bytes_[kRows * kRowBytes];
};

}  // namespace sidewarp::kernels::hip

#endif  // SIDEWARP_KERNELS_HIP_TILES_LDS_TILE_H_
