// What this process may use of its machine, a container's limits included.
#ifndef SIDEWARP_HOST_LIMITS_H_
#define SIDEWARP_HOST_LIMITS_H_

#include <cstddef>

namespace sidewarp {

// The cores of the affinity mask, or fewer under a cgroup v2 quota. At least 1.
int UsableCores();

// The machine's memory, or less under a cgroup v2 limit.
size_t UsableHostMemory();

}  // namespace sidewarp

#endif  // SIDEWARP_HOST_LIMITS_H_
