// All that the host half of a kernel needs of an AMD GPU.
#ifndef SIDEWARP_KERNELS_HIP_LAUNCHER_H_
#define SIDEWARP_KERNELS_HIP_LAUNCHER_H_
#include <cstddef>
#include <span>
#include <string_view>

#include "absl/status/status.h"
#include "kernels/stream.h"

namespace sidewarp::kernels::hip {

class Launcher {
 public:
  virtual ~Launcher() = default;

  // Starts the kernel that SW_HIP_KERNEL gave this name. REQUIRES: blocks * threads < 2^32.
  virtual absl::Status Launch(std::string_view kernel, int blocks, int threads,
                              std::span<const std::byte> argument, Stream& stream) = 0;
};

}  // namespace sidewarp::kernels::hip

#endif  // SIDEWARP_KERNELS_HIP_LAUNCHER_H_
