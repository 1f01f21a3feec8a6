// What clang's wrappers of the standard headers expect from HIP's, which we do without. The build
// includes it first in all device code.
#ifndef SIDEWARP_KERNELS_HIP_PRELUDE_H_
#define SIDEWARP_KERNELS_HIP_PRELUDE_H_

#include <cstdlib>

// NOLINTBEGIN(bugprone-reserved-identifier)
#define __host__ __attribute__((host))
#define __device__ __attribute__((device))
// NOLINTEND(bugprone-reserved-identifier)

// Named by operator new, and never defined: a kernel that allocates does not link.
__device__ void* malloc(size_t bytes);
__device__ void free(void* data);

#endif  // SIDEWARP_KERNELS_HIP_PRELUDE_H_
