#include "sidewarp/host_limits.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <fstream>
#include <thread>

namespace sidewarp {

// In both cgroup files, "max" stands for no limit and fails to parse as a number.

int UsableCores() {
  cpu_set_t mask;
  int64_t cores = sched_getaffinity(0, sizeof mask, &mask) == 0
                      ? CPU_COUNT(&mask)
                      : static_cast<int>(std::thread::hardware_concurrency());
  int64_t quota = 0;
  int64_t period = 0;
  if (std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period && period > 0) {
    cores = std::min(cores, (quota + period - 1) / period);
  }
  return static_cast<int>(std::max<int64_t>(cores, 1));
}

size_t UsableHostMemory() {
  const auto machine = static_cast<size_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  size_t limit = 0;
  return std::ifstream("/sys/fs/cgroup/memory.max") >> limit ? std::min(machine, limit) : machine;
}

}  // namespace sidewarp
