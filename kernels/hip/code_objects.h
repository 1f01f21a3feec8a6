// The AMD architectures that Sidewarp is compiled for, and compiled kernels.
#ifndef SIDEWARP_KERNELS_HIP_CODE_OBJECTS_H_
#define SIDEWARP_KERNELS_HIP_CODE_OBJECTS_H_

#include <array>
#include <string_view>

namespace sidewarp::kernels::hip {

inline constexpr int kWaveLanes = 64;  // On all of them.

struct Architecture {
  std::string_view name;
  std::string_view family;
  // Roughly what one compute unit reaches. They price work and promise nothing.
  double flops_per_second;
  double bytes_per_second;
};

// In the order of SIDEWARP_HIP_ARCHITECTURES.
inline constexpr std::array kArchitectures = {
    Architecture{"gfx90a", "CDNA 2", 0.8e12, 1e10},
    Architecture{"gfx942", "CDNA 3", 1.5e12, 1.2e10},
    Architecture{"gfx950", "CDNA 4", 3e12, 2e10},
};

// One source's ELF image for each architecture. CMake's sidewarp_hip_kernels defines them.
using CodeObjects = std::array<const void*, kArchitectures.size()>;

}  // namespace sidewarp::kernels::hip

#endif  // SIDEWARP_KERNELS_HIP_CODE_OBJECTS_H_
