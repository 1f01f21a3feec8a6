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
  enum class State { kRunning, kAtBarrier, kDone };

  int index = 0;
  State state = State::kDone;
  jmp_buf resume;  // Unlike swapcontext, a jump makes no system call.
  std::unique_ptr<std::byte[]> stack = std::make_unique_for_overwrite<std::byte[]>(kStackBytes);
  std::deque<Copy> copies;
  int groups = 0;
};

struct Machine {
  std::deque<Fiber> fibers;  // They serve block after block, and never end.
  Fiber* current = nullptr;
  jmp_buf scheduler;

  const absl::FunctionRef<void(std::byte*)>* kernel = nullptr;
  int block = 0;
  std::span<std::byte> shared;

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
    (*machine.kernel)(machine.shared.data());
    CHECK(machine.current->copies.empty()) << "a thread ended with copies under way";
  }
}

void AddFiber(Machine& machine) {
  Fiber& fiber = machine.fibers.emplace_back();
  fiber.index = static_cast<int>(machine.fibers.size()) - 1;
  ucontext_t context;
  CHECK_EQ(getcontext(&context), 0);
  context.uc_stack = {.ss_sp = fiber.stack.get(), .ss_size = kStackBytes};
  makecontext(&context, FiberMain, 0);
  machine.current = &fiber;
  if (_setjmp(machine.scheduler) == 0) setcontext(&context);
}

// Until all its lanes are at a barrier, or done.
Fiber::State RunWarp(Machine& machine, int warp, bool backwards) {
  std::array<Fiber*, kLanes> lanes;
  for (int i = 0; i < kLanes; ++i) {
    lanes[backwards ? kLanes - 1 - i : i] = &machine.fibers[warp * kLanes + i];
  }
  for (;;) {
    machine.gathered = 0;
    for (Fiber* lane : lanes) {
      machine.current = lane;
      Switch(machine.scheduler, lane->resume);
      CHECK(lane->state == lanes[0]->state) << "the lanes of warp " << warp << " parted";
    }
    if (lanes[0]->state != Fiber::State::kRunning) return lanes[0]->state;
    machine.operation(machine.operands);
  }
}

}  // namespace

void RunGrid(int blocks, int threads, size_t shared_bytes,
             absl::FunctionRef<void(std::byte* shared)> kernel) {
  CHECK(blocks > 0 && threads % kLanes == 0);
  Machine& machine = TheMachine();
  while (std::ssize(machine.fibers) < threads) AddFiber(machine);
  struct alignas(128) Line {
    std::byte bytes[128];
  };
  std::vector<Line> lines(shared_bytes / sizeof(Line) + 1);
  machine.shared = std::as_writable_bytes(std::span(lines)).first(shared_bytes);
  machine.kernel = &kernel;

  std::mt19937 random(blocks);
  std::vector<int> order(blocks), warps(threads / kLanes);
  std::iota(order.begin(), order.end(), 0);
  std::iota(warps.begin(), warps.end(), 0);
  std::ranges::shuffle(order, random);
  for (const int block : order) {
    machine.block = block;
    std::memset(machine.shared.data(), kNanByte, shared_bytes);
    for (size_t done = 0; done < warps.size();) {
      std::ranges::shuffle(warps, random);
      for (const int warp : warps) {
        done += RunWarp(machine, warp, random() % 2 == 0) == Fiber::State::kDone ? 1 : 0;
      }
      CHECK(done == 0 || done == warps.size()) << "some warps ended while others wait for them";
    }
  }
}

int ThreadIndex() { return TheMachine().current->index; }
int BlockIndex() { return TheMachine().block; }
void BlockBarrier() { Yield(Fiber::State::kAtBarrier); }

void MeetWarp(WarpOperation operation, void* operands) {
  Machine& machine = TheMachine();
  if (machine.gathered++ == 0) machine.operation = operation;
  CHECK(machine.operation == operation) << "the lanes of a warp came to different instructions";
  machine.operands[machine.current->index % kLanes] = operands;
  Yield(Fiber::State::kRunning);
}

void CheckSharedPiece(const void* shared) {
  const std::span<std::byte> memory = TheMachine().shared;
  const uintptr_t offset =
      reinterpret_cast<uintptr_t>(shared) - reinterpret_cast<uintptr_t>(memory.data());
  CHECK(offset % 16 == 0 && offset < memory.size()) << "shared memory at " << offset;
}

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
