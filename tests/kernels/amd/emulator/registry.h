// Runs the source of kernels for AMD GPUs on the host, each lane as a fiber.
//
// It takes the orders that a GPU may take and rarely does: blocks run one by one, shuffled, and a
// wave runs alone up to its next barrier. It cannot see code generation or speed.
#ifndef SIDEWARP_TESTS_KERNELS_AMD_EMULATOR_REGISTRY_H_
#define SIDEWARP_TESTS_KERNELS_AMD_EMULATOR_REGISTRY_H_
#include <cstddef>
#include <cstdint>
#include <functional>
#include <string_view>

#include "absl/status/status.h"
#include "tests/kernels/amd/emulator/banks.h"
#include "tests/kernels/amd/emulator/lane.h"

namespace sidewarp::testing::amd {

// Of the kernels that are linked in. Null if none has that name.
const EmulatedKernel* FindKernel(std::string_view name);

// For tests of what a kernel does on the way.
struct Probe {
  // If not negative, every wave goes past its barrier of this number, counted from 0.
  int removed_barrier = -1;

  // Runs add to these.
  int64_t barriers = 0;
  int64_t lds_reads = 0;  // Instructions of ReadLds.
  BankConflicts conflicts;
};

// Whether the GPU has this memory mapped. Only the primitives' loads, stores and atomics ask.
using Reaches = std::function<bool(const void* data, size_t bytes)>;

// Returns when the grid is done, or with the first broken rule. Any thread may call it.
absl::Status Run(const EmulatedKernel& kernel, int blocks, const void* argument,
                 Probe* probe = nullptr, const Reaches& reaches = nullptr);

}  // namespace sidewarp::testing::amd

#endif  // SIDEWARP_TESTS_KERNELS_AMD_EMULATOR_REGISTRY_H_
