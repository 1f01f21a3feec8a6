#include "kernels/hip/primitives.h"
// The primitives come before the kernels that are written on them.
#include "kernels/hip/sort/pass.h"

namespace sort = sidewarp::kernels::hip::sort;

SW_HIP_KERNEL(CountDigits, sort::kThreads, sort::CountTile);
SW_HIP_KERNEL(ScanCounts, sort::kThreads, sort::ScanDigit);
SW_HIP_KERNEL(MovePairs, sort::kThreads, sort::MoveTile);
