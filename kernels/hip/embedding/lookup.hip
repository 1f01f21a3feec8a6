// The kernels of kernels/wave/lookup, on AMD GPUs.
#define SW_HIP_FRESH_THREAD_INDEX  // Without it, PoolBags spills on gfx90a.
#include "kernels/hip/primitives.h"
// The primitives come before the kernels that are written on them.
#include "kernels/wave/lookup/block.h"
#include "kernels/wave/lookup/upkeep.h"

namespace lookup = sidewarp::kernels::wave::lookup;

// The LDS of CDNA 2 and 3 holds the blocks of no more than three waves for each SIMD.
SW_HIP_KERNEL_WITH_OCCUPANCY(PoolBags, lookup::kThreads, 3,
                             lookup::RunBlock<lookup::kGeneralVariant>);
SW_HIP_KERNEL(KeepCaches, lookup::kThreads, lookup::RunUpkeep);
