// How each head dim is cut into tiles.
#ifndef SIDEWARP_KERNELS_CUDA_HOPPER_TILING_H_
#define SIDEWARP_KERNELS_CUDA_HOPPER_TILING_H_

#include <array>

namespace sidewarp::kernels::cuda::hopper {

inline constexpr int kElementBytes = 2;
inline constexpr int kPanelColumns = 64;  // Elements in one swizzled row of shared memory.
inline constexpr int kWarpQueries = 16;
inline constexpr int kGroupQueries = 64;  // Of one consumer warpgroup.

struct Tiling {
  int head_dim;
  int value_dim;
  int consumers;  // Warpgroups.
  int tile_keys;
  int stages;  // Of keys and values.
  // With two, queries arrive early, and their tile later hands the output to the copy engine.
  int query_stages;

  constexpr bool stages_output() const { return query_stages > 1; }
  constexpr int tile_queries() const { return consumers * kGroupQueries; }
};

// Three consumers hide the softmax better than two, where registers allow; the keys are then as
// many as fit. A problem takes the first that is wide enough. Columns that it lacks are loaded as
// zeros.
inline constexpr std::array kTilings = {
    Tiling{.head_dim = 64,
           .value_dim = 64,
           .consumers = 3,
           .tile_keys = 128,
           .stages = 4,
           .query_stages = 2},
    Tiling{.head_dim = 128,
           .value_dim = 128,
           .consumers = 3,
           .tile_keys = 80,
           .stages = 3,
           .query_stages = 2},
    Tiling{.head_dim = 192,
           .value_dim = 128,
           .consumers = 2,
           .tile_keys = 96,
           .stages = 2,
           .query_stages = 2},
    Tiling{.head_dim = 256,
           .value_dim = 256,
           .consumers = 2,
           .tile_keys = 80,
           .stages = 2,
           .query_stages = 1},
};

}  // namespace sidewarp::kernels::cuda::hopper

#endif  // SIDEWARP_KERNELS_CUDA_HOPPER_TILING_H_
