// The shapes that the mma.sync attention kernel is compiled for.
//
// A row is one query of one head. The rows of a sequence's KV head are numbered query by query, so
// that the heads that share it lie side by side. A block takes one tile of rows and a run of keys.
#ifndef SIDEWARP_KERNELS_CUDA_MMA_TILING_H_
#define SIDEWARP_KERNELS_CUDA_MMA_TILING_H_
#include <algorithm>
#include <array>
#include <cstddef>

#include "sidewarp/dtype.h"

namespace sidewarp::kernels::mma {

// What every GPU from compute capability 8.0 on can give a block.
inline constexpr int kMaxSharedBytes = 99 << 10;

inline constexpr int kFragmentRows = 16;  // Of one mma instruction.

struct Tiling {
  DType stored;  // The type of keys and values.
  int dim;       // Smaller head dims are filled up with zeros.
  // A tall tiling gives each warp rows of its own. In the others, which are for decoding, all
  // warps have the same rows and share out the keys.
  bool tall;

  constexpr int key_row_bytes() const { return dim * static_cast<int>(SizeOf(stored)); }
  // What a warp takes of each tile.
  constexpr int step_keys() const { return !tall ? 16 : dim <= 128 ? 64 : 32; }
  constexpr int tile_keys() const {
    return tall ? step_keys() : std::min(64, (16 << 10) / key_row_bytes());
  }
  constexpr int warp_fragments() const { return tall && dim <= 128 ? 2 : 1; }
  constexpr int tile_rows() const { return tall ? 128 : kFragmentRows; }
  constexpr int warps() const {
    return tall ? tile_rows() / (kFragmentRows * warp_fragments()) : tile_keys() / step_keys();
  }
  constexpr int threads() const { return 32 * warps(); }
  // How many tiles of keys and values a block holds.
  constexpr int stages() const {
    return tall ? 2 : std::min(4, (32 << 10) / (tile_keys() * key_row_bytes()));
  }
  // Whether a warp has the registers to keep its queries.
  constexpr bool holds_queries() const {
    return stored != DType::kFloat32 && !(tall && dim == 128);
  }
};

// A sequence takes the first that is wide enough. float32 has no tall tilings.
inline constexpr auto kTilings = [] {
  std::array<Tiling, 21> tilings{};
  size_t count = 0;
  for (const int dim : {64, 128, 256}) {
    tilings[count++] = {DType::kFloat32, dim, false};
    for (const DType stored : {DType::kFloat16, DType::kBFloat16, DType::kFloat8E4M3}) {
      for (const bool tall : {false, true}) tilings[count++] = {stored, dim, tall};
    }
  }
  return tilings;
}();

}  // namespace sidewarp::kernels::mma

#endif  // SIDEWARP_KERNELS_CUDA_MMA_TILING_H_
