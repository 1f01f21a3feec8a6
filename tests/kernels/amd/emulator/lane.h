// The emulator as a kernel's source sees it.
#ifndef SIDEWARP_TESTS_KERNELS_AMD_EMULATOR_LANE_H_
#define SIDEWARP_TESTS_KERNELS_AMD_EMULATOR_LANE_H_
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "tests/kernels/amd/emulator/banks.h"

namespace sidewarp::testing::amd {

struct EmulatedKernel {
  std::string_view name;
  int threads;
  size_t argument_bytes;
  size_t lds_bytes;
  void (*body)(const void* argument, std::byte* lds);
};

// Makes it known to FindKernel. REQUIRES: main has not begun.
bool Register(const EmulatedKernel& kernel);

// The rest is for the lanes of a running grid.
namespace lane {

int ThreadIndex();
int BlockIndex();
void BlockBarrier();

// Waits for the whole wave to bring the same `operation`, and runs that once on all their operands.
using WaveOperation = void (*)(void* const* operands);
void MeetWave(WaveOperation operation, void* operands);

template <auto kOperation, class Operands>
void Together(Operands& own) {
  MeetWave(
      [](void* const* operands) {
        kOperation([operands](int i) -> Operands& { return *static_cast<Operands*>(operands[i]); });
      },
      &own);
}

// Fails unless the memory is LDS, or the GPU can reach it.
void CheckReach(const void* data, size_t bytes);

void NoteLdsRead(const std::byte* from, int bytes);
void StartCopy(std::byte* to, uint32_t word);
void FinishCopies();

// Ends the run with this error.
[[noreturn]] void Fail(const char* rule);

}  // namespace lane
}  // namespace sidewarp::testing::amd

#endif  // SIDEWARP_TESTS_KERNELS_AMD_EMULATOR_LANE_H_
