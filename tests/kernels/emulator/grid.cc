#include "tests/kernels/emulator/grid.h"

#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <deque>
#include <memory>
#include <numeric>
#include <random>
#include <vector>

#include "absl/base/no_destructor.h"
#include "absl/container/inlined_vector.h"
#include "absl/log/check.h"

namespace sidewarp::testing::emulator {
namespace {

constexpr size_t kStackBytes = size_t{64} << 10;
constexpr int kNanByte = 0xFF;  // In every float type.

struct Copy {
  void* to;
  std::array<std::byte, 16> bytes;
  int group;
};

struct Fiber {
  enum class State { kRunning, kAtBarrier, kAtClusterBarrier, kDone };

  State state = State::kDone;
  jmp_buf resume;  // Unlike swapcontext, a jump makes no system call.
  std::unique_ptr<std::byte[]> stack = std::make_unique_for_overwrite<std::byte[]>(kStackBytes);
  std::deque<Copy> copies;
  int groups = 0;
};

struct Block {
  struct alignas(128) Line {
    std::byte bytes[128];
  };

  std::byte* shared() { return lines.data()->bytes; }

  int index = 0;
  int first_fiber = 0;
  std::vector<Line> lines;
  std::array<bool, 2> votes = {};  // Of the coming barrier, and of the last.
};

struct Machine {
  std::deque<Fiber> fibers;  // They serve block after block, and never end.
  Fiber* current = nullptr;
  jmp_buf scheduler;

  const absl::FunctionRef<void(std::byte*)>* kernel = nullptr;
  size_t shared_bytes = 0;
  std::vector<Block> cluster;
  Block* block = nullptr;
  int thread = 0;

  // What the running warp's lanes are gathering for.
  WarpOperation operation = nullptr;
  std::array<void*, kLanes> operands;
  int gathered = 0;
};

Machine& TheMachine() {
  thread_local absl::NoDestructor<Machine> machine;
  return *machine;
}

[[gnu::noinline]] void Switch(jmp_buf from, jmp_buf to) {
  if (_setjmp(from) == 0) _longjmp(to, 1);
}

void Yield(Fiber::State state) {
  Machine& machine = TheMachine();
  machine.current->state = state;
  Switch(machine.current->resume, machine.scheduler);
}

void FiberMain() {
  Machine& machine = TheMachine();
  for (;;) {
    Yield(Fiber::State::kDone);
    (*machine.kernel)(machine.block->shared());
    CHECK(machine.current->copies.empty()) << "a thread ended with copies under way";
  }
}

void AddFiber(Machine& machine) {
  Fiber& fiber = machine.fibers.emplace_back();
  ucontext_t context;
  CHECK_EQ(getcontext(&context), 0);
  context.uc_stack = {.ss_sp = fiber.stack.get(), .ss_size = kStackBytes};
  makecontext(&context, FiberMain, 0);
  machine.current = &fiber;
  if (_setjmp(machine.scheduler) == 0) setcontext(&context);
}

// Until all its lanes are at a barrier, or done.
Fiber::State RunWarp(Machine& machine, int warp, bool backwards) {
  for (;;) {
    machine.gathered = 0;
    Fiber::State state{};
    for (int i = 0; i < kLanes; ++i) {
      machine.thread = warp * kLanes + (backwards ? kLanes - 1 - i : i);
      machine.current = &machine.fibers[machine.block->first_fiber + machine.thread];
      Switch(machine.scheduler, machine.current->resume);
      if (i == 0) state = machine.current->state;
      CHECK(machine.current->state == state) << "the lanes of warp " << warp << " parted";
    }
    if (state != Fiber::State::kRunning) return state;
    machine.operation(machine.operands);
  }
}

// Runs each of `count` parts to its next stop, in a random order. All must come to the same.
template <class Run>
Fiber::State RunEach(int count, std::mt19937& random, Run run) {
  absl::InlinedVector<int, 16> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, random);
  const Fiber::State state = run(order[0]);
  for (int i = 1; i < count; ++i) CHECK(run(order[i]) == state) << "some wait, and others do not";
  return state;
}

// Until it is at a barrier of its cluster, or done.
Fiber::State RunBlock(Machine& machine, Block& block, int warps, std::mt19937& random) {
  machine.block = &block;
  Fiber::State state = Fiber::State::kAtBarrier;
  while (state == Fiber::State::kAtBarrier) {
    state = RunEach(warps, random, [&](int warp) { return RunWarp(machine, warp, random() % 2); });
    block.votes = {false, block.votes[0]};
  }
  if (state == Fiber::State::kDone) std::memset(block.shared(), kNanByte, machine.shared_bytes);
  return state;
}

size_t SharedOffset(const void* shared) {
  Machine& machine = TheMachine();
  const size_t offset =
      reinterpret_cast<uintptr_t>(shared) - reinterpret_cast<uintptr_t>(machine.block->shared());
  CHECK(offset % 16 == 0 && offset < machine.shared_bytes) << "shared memory at " << offset;
  return offset;
}

}  // namespace

void RunGrid(int blocks, int cluster_blocks, int threads, size_t shared_bytes,
             absl::FunctionRef<void(std::byte* shared)> kernel) {
  CHECK(blocks > 0 && blocks % cluster_blocks == 0 && threads % kLanes == 0);
  Machine& machine = TheMachine();
  while (std::ssize(machine.fibers) / threads < cluster_blocks) AddFiber(machine);
  machine.kernel = &kernel;
  machine.shared_bytes = shared_bytes;
  machine.cluster.resize(cluster_blocks);
  for (Block& block : machine.cluster) {
    block.lines.resize(shared_bytes / sizeof(Block::Line) + 1);
    std::memset(block.shared(), kNanByte, shared_bytes);
  }

  std::mt19937 random(blocks);
  std::vector<int> clusters(blocks / cluster_blocks);
  std::iota(clusters.begin(), clusters.end(), 0);
  std::ranges::shuffle(clusters, random);
  for (const int cluster : clusters) {
    const auto run = [&](int rank) {
      Block& block = machine.cluster[rank];
      block.index = cluster * cluster_blocks + rank;
      block.first_fiber = rank * threads;
      return RunBlock(machine, block, threads / kLanes, random);
    };
    while (RunEach(cluster_blocks, random, run) != Fiber::State::kDone) {
    }
  }
}

int ThreadIndex() { return TheMachine().thread; }
int BlockIndex() { return TheMachine().block->index; }
void ClusterBarrier() { Yield(Fiber::State::kAtClusterBarrier); }

bool BlockBarrier(bool vote) {
  Block& block = *TheMachine().block;
  block.votes[0] |= vote;
  Yield(Fiber::State::kAtBarrier);
  return block.votes[1];
}

const void* InClusterBlock(const void* shared, int rank) {
  return TheMachine().cluster.at(rank).shared() + SharedOffset(shared);
}

void MeetWarp(WarpOperation operation, void* operands) {
  Machine& machine = TheMachine();
  if (machine.gathered++ == 0) machine.operation = operation;
  CHECK(machine.operation == operation) << "the lanes of a warp came to different instructions";
  machine.operands[machine.thread % kLanes] = operands;
  Yield(Fiber::State::kRunning);
}

void CheckSharedPiece(const void* shared) { SharedOffset(shared); }

void CopyLater(void* shared, const std::array<std::byte, 16>& bytes) {
  CheckSharedPiece(shared);
  std::memset(shared, kNanByte, bytes.size());
  Fiber& fiber = *TheMachine().current;
  fiber.copies.push_back({shared, bytes, fiber.groups});
}

void CommitCopies() { ++TheMachine().current->groups; }

void WaitForCopies(int pending_groups) {
  Fiber& fiber = *TheMachine().current;
  for (; !fiber.copies.empty() && fiber.copies.front().group < fiber.groups - pending_groups;
       fiber.copies.pop_front()) {
    std::ranges::copy(fiber.copies.front().bytes, static_cast<std::byte*>(fiber.copies.front().to));
  }
}

}  // namespace sidewarp::testing::emulator
