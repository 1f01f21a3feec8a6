// MI300 and MI350 deal out blocks to eight chiplets in turn, and each has an L2 cache of its own.
#ifndef SIDEWARP_KERNELS_HIP_TILES_GRID_ORDER_H_
#define SIDEWARP_KERNELS_HIP_TILES_GRID_ORDER_H_
#include <cstdint>

namespace sidewarp::kernels::hip {

inline constexpr uint32_t kChiplets = 8;

// The job that `block` takes, so that the `run` jobs of each of `runs` runs, which share their
// inputs, meet on one chiplet. Runs that do not make up another eight are spread over all.
constexpr uint32_t ChipletOrder(uint32_t block, uint32_t run, uint32_t runs) {
  const uint32_t turn = block / kChiplets;
  const uint32_t round = turn / run;
  if (round >= runs / kChiplets) return block;
  return (round * kChiplets + block % kChiplets) * run + (turn - round * run);
}

}  // namespace sidewarp::kernels::hip

#endif  // SIDEWARP_KERNELS_HIP_TILES_GRID_ORDER_H_
