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
  int key_stages;
  int value_stages;
  bool queries_in_registers;
  bool stages_output;  // Whether shared memory has room to hand the output to the copy engine.

  constexpr int tile_queries() const { return consumers * kGroupQueries; }
};

// A problem takes the first that is wide enough. Columns that it lacks are loaded as zeros.
inline constexpr std::array kTilings = {
    Tiling{64, 64, 2, 128, 4, 4, true, true},
    Tiling{128, 128, 2, 128, 3, 2, true, true},
    Tiling{192, 128, 2, 96, 2, 2, false, true},
    Tiling{256, 256, 2, 80, 2, 2, false, false},
};

}  // namespace sidewarp::kernels::cuda::hopper

#endif  // SIDEWARP_KERNELS_CUDA_HOPPER_TILING_H_
