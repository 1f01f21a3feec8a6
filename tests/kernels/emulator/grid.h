// Runs a GPU kernel's own source on the host, each thread as a fiber.
//
// It takes the orders that a GPU may take and rarely does. Clusters run one by one, shuffled. A
// block or a warp runs alone until it must wait for the others. Shared memory starts and ends as
// NaNs, and an asynchronous copy reads at once but leaves NaNs until it is waited for. It cannot
// see code generation or speed.
#ifndef SIDEWARP_TESTS_KERNELS_EMULATOR_GRID_H_
#define SIDEWARP_TESTS_KERNELS_EMULATOR_GRID_H_
#include <array>
#include <cstddef>
#include <span>

#include "absl/functional/function_ref.h"

namespace sidewarp::testing::emulator {

inline constexpr int kLanes = 32;

// Calls `kernel` in every thread, with its block's shared memory. Crashes on a deadlock.
void RunGrid(int blocks, int cluster_blocks, int threads, size_t shared_bytes,
             absl::FunctionRef<void(std::byte* shared)> kernel);

// The rest is for the threads of a running grid.
int ThreadIndex();
int BlockIndex();
bool BlockBarrier(bool vote = false);  // Whether any thread voted for it.
void ClusterBarrier();
const void* InClusterBlock(const void* shared, int rank);

using WarpOperation = void (*)(std::span<void* const, kLanes> operands);
// Waits for the whole warp to bring the same `operation`, and runs that once on all their operands.
void MeetWarp(WarpOperation operation, void* operands);

template <auto kOperation, class Operands>
void Together(Operands& own) {
  MeetWarp(
      [](std::span<void* const, kLanes> operands) {
        kOperation(
            [operands](int lane) -> Operands& { return *static_cast<Operands*>(operands[lane]); });
      },
      &own);
}

// Crashes unless these 16 bytes are aligned and in shared memory.
void CheckSharedPiece(const void* shared);

void CopyLater(void* shared, const std::array<std::byte, 16>& bytes);
void CommitCopies();
void WaitForCopies(int pending_groups);

}  // namespace sidewarp::testing::emulator

#endif  // SIDEWARP_TESTS_KERNELS_EMULATOR_GRID_H_
