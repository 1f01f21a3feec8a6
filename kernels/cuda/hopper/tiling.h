// How each head dim is cut into tiles.
#ifndef SIDEWARP_KERNELS_CUDA_HOPPER_TILING_H_
#define SIDEWARP_KERNELS_CUDA_HOPPER_TILING_H_

#include <array>

namespace sidewarp::kernels::cuda::hopper {

inline constexpr int kOutputBytes = 2;     // Of an element.
inline constexpr int kSwizzleBytes = 128;  // One row of a panel in shared memory.
inline constexpr int kWarpQueries = 16;
inline constexpr int kGroupQueries = 64;  // Of one consumer warpgroup.

// Pages are loaded this many keys at a time. It divides the keys of every tile and of every page.
inline constexpr int kPagedBoxKeys = 16;

struct Tiling {
  int element_bytes;  // Of q, k and v.
  int head_dim;
  int value_dim;
  int consumers;  // Warpgroups.
  int tile_keys;
  int stages;        // Of keys and values.
  int query_stages;  // With two, queries arrive early.

  constexpr bool float8() const { return element_bytes == 1; }
  // Whether a tile of queries later hands the output to the copy engine.
  constexpr bool stages_output() const { return query_stages > 1; }
  constexpr int tile_queries() const { return consumers * kGroupQueries; }
};

// Three consumers hide the softmax better than two, where registers allow; the keys are then as
// many as fit. A problem takes the first of its element size that is wide enough. Columns that it
// lacks are loaded as zeros.
inline constexpr std::array kTilings = {
    Tiling{.element_bytes = 2,
           .head_dim = 64,
           .value_dim = 64,
           .consumers = 3,
           .tile_keys = 128,
           .stages = 4,
           .query_stages = 2},
    Tiling{.element_bytes = 2,
           .head_dim = 128,
           .value_dim = 128,
           .consumers = 3,
           .tile_keys = 80,
           .stages = 3,
           .query_stages = 2},
    Tiling{.element_bytes = 2,
           .head_dim = 192,
           .value_dim = 128,
           .consumers = 2,
           .tile_keys = 96,
           .stages = 2,
           .query_stages = 2},
    Tiling{.element_bytes = 2,
           .head_dim = 256,
           .value_dim = 256,
           .consumers = 2,
           .tile_keys = 80,
           .stages = 2,
           .query_stages = 1},
    Tiling{.element_bytes = 1,
           .head_dim = 64,
           .value_dim = 64,
           .consumers = 3,
           .tile_keys = 128,
           .stages = 4,
           .query_stages = 1},
    Tiling{.element_bytes = 1,
           .head_dim = 128,
           .value_dim = 128,
           .consumers = 3,
           .tile_keys = 96,
           .stages = 4,
           .query_stages = 1},
    Tiling{.element_bytes = 1,
           .head_dim = 192,
           .value_dim = 128,
           .consumers = 2,
           .tile_keys = 96,
           .stages = 3,
           .query_stages = 1},
    Tiling{.element_bytes = 1,
           .head_dim = 256,
           .value_dim = 256,
           .consumers = 2,
           .tile_keys = 64,
           .stages = 2,
           .query_stages = 1},
};

}  // namespace sidewarp::kernels::cuda::hopper

#endif  // SIDEWARP_KERNELS_CUDA_HOPPER_TILING_H_
