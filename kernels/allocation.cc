#include "kernels/allocation.h"

#include <sys/mman.h>

#include <cerrno>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"

namespace sidewarp::kernels {

absl::StatusOr<Allocation> MapHostMemory(size_t bytes) {
  if (bytes == 0) return Allocation();
  void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (data == MAP_FAILED) {
    return absl::ErrnoToStatus(errno, absl::StrCat("mapping ", bytes, " bytes of host memory"));
  }
  // Huge pages pin faster and spare random row reads their TLB misses. It is only a hint.
  madvise(data, bytes, MADV_HUGEPAGE);
  return Allocation(data, bytes, [data, bytes] { munmap(data, bytes); });
}

}  // namespace sidewarp::kernels
