// The shared memory of a block of a lookup launch.
#ifndef SIDEWARP_KERNELS_WAVE_LOOKUP_BLOCK_MEMORY_H_
#define SIDEWARP_KERNELS_WAVE_LOOKUP_BLOCK_MEMORY_H_

#include "kernels/wave/lookup/output.h"
#include "kernels/wave/lookup/window.h"

namespace sidewarp::kernels::wave::lookup {

struct WaveMemory {
  Slices slices;
  Window window;
};

// The bag that the whole block is working on.
struct LongBag {
  int64_t begin;
  int64_t end;
  int turn;    // The ids that a wave takes at a time.
  int shares;  // The groups of a wave among which a turn is cut up.
  int waves;
  int64_t rows[kWaves];  // Those that each wave has pooled.
};

struct Shared {
  Tile tile;
  // As bytes, since nothing in shared memory may have default values.
  alignas(LookupReport) std::byte found_bytes[sizeof(LookupReport)];
  uint64_t long_bags;  // How many the waves have left to the whole block.
  LongBag long_bag;
  WaveMemory waves[kWaves];

  SW_WAVE_FN LookupReport& found() { return *reinterpret_cast<LookupReport*>(found_bytes); }
};

}  // namespace sidewarp::kernels::wave::lookup

#endif  // SIDEWARP_KERNELS_WAVE_LOOKUP_BLOCK_MEMORY_H_
