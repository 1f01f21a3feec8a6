// Reads what the compiler wrote into an AMD code object, as the real runtime would.
#ifndef SIDEWARP_TESTS_KERNELS_AMD_STAND_IN_CODE_OBJECT_H_
#define SIDEWARP_TESTS_KERNELS_AMD_STAND_IN_CODE_OBJECT_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>

namespace sidewarp::testing::stand_in {

// The start of a kernel descriptor, in LLVM's "User Guide for AMDGPU Backend".
struct KernelDescriptor {
  uint32_t lds_bytes;
  uint32_t scratch_bytes;
  uint32_t argument_bytes;
};

struct CodeObject {
  std::string_view architecture;  // Empty if it is not one of Sidewarp's.
  std::map<std::string, KernelDescriptor> kernels;
};

// Nothing if `image` is no code object that ROCm 6.0 loads.
std::optional<CodeObject> ReadCodeObject(const void* image);

}  // namespace sidewarp::testing::stand_in

#endif  // SIDEWARP_TESTS_KERNELS_AMD_STAND_IN_CODE_OBJECT_H_
