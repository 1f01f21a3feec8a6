// Schedules the lanes, waves and blocks of a grid.
#include <algorithm>
#include <cstdlib>
#include <map>
#include <numeric>
#include <random>
#include <vector>

#include "absl/base/no_destructor.h"
#include "absl/strings/str_cat.h"
#include "tests/kernels/amd/emulator/fiber.h"
#include "tests/kernels/amd/emulator/lds.h"
#include "tests/kernels/amd/emulator/registry.h"

namespace sidewarp::testing::amd {
namespace {

constexpr int kMaxThreads = 1024;

// What a lane can wait for, other than an operation of its wave.
void AtBarrier(void* const*) {}
void AtEnd(void* const*) {}

struct Lane {
  Fiber fiber;
  int barriers = 0;
};

struct Machine {
  Fiber scheduler;
  std::array<Lane, kMaxThreads> lanes;
  Lds lds;
  std::minstd_rand random;

  const EmulatedKernel* kernel = nullptr;
  const void* argument = nullptr;
  Probe* probe = nullptr;
  const Reaches* reaches = nullptr;
  int block = 0;
  const char* broken_rule = nullptr;

  // The lanes of the running wave take turns, up or down, until all wait for the same.
  int thread = 0;
  int first_thread = 0;
  int last_thread = 0;
  lane::WaveOperation operation = nullptr;
  std::array<void*, kLanes> operands;
  std::vector<LdsRead> reads;  // Of this round. Each lane's nth is the same instruction.
  size_t own_reads = 0;
};

// A plain pointer, because a lane looks it up for every instruction.
thread_local Machine* running = nullptr;

std::map<std::string_view, EmulatedKernel>& Kernels() {
  static absl::NoDestructor<std::map<std::string_view, EmulatedKernel>> kernels;
  return *kernels;
}

void LaneMain() {
  running->kernel->body(running->argument, running->lds.data());
  lane::MeetWave(AtEnd, nullptr);
}

// Until it is at a barrier or its end, or has broken a rule.
void RunWave(Machine& machine, int wave) {
  machine.first_thread = wave * kLanes;
  machine.last_thread = machine.first_thread + kLanes - 1;
  if (machine.random() % 2 == 0) std::swap(machine.first_thread, machine.last_thread);
  for (;;) {
    machine.reads.clear();
    machine.own_reads = 0;
    machine.thread = machine.first_thread;
    machine.scheduler.SwitchTo(machine.lanes[machine.thread].fiber);
    if (machine.broken_rule != nullptr) return;
    if (machine.probe != nullptr) {
      machine.probe->lds_reads += std::ssize(machine.reads);
      for (const LdsRead& read : machine.reads) machine.probe->conflicts += CountConflicts(read);
    }
    if (machine.operation == AtBarrier || machine.operation == AtEnd) return;
    machine.operation(machine.operands.data());
  }
}

// Returns the rule that it broke, or null.
const char* RunBlock(Machine& machine) {
  machine.lds.Reset(machine.kernel->lds_bytes);
  for (int thread = 0; thread < machine.kernel->threads; ++thread) {
    machine.lanes[thread].fiber.Start(LaneMain);
    machine.lanes[thread].barriers = 0;
  }
  std::vector<int> waves(machine.kernel->threads / kLanes);
  std::iota(waves.begin(), waves.end(), 0);
  for (;;) {
    std::ranges::shuffle(waves, machine.random);
    size_t ended = 0;
    for (const int wave : waves) {
      RunWave(machine, wave);
      if (machine.broken_rule != nullptr) return machine.broken_rule;
      if (machine.operation == AtEnd) ++ended;
    }
    if (ended == waves.size()) break;
    if (ended != 0) return "divergence: some waves ended while others wait at a barrier";
    machine.lds.PassBarrier();
    if (machine.probe != nullptr) ++machine.probe->barriers;
  }
  return machine.lds.copying() ? "a block ended with copies to LDS under way" : nullptr;
}

}  // namespace

bool Register(const EmulatedKernel& kernel) {
  return Kernels().emplace(kernel.name, kernel).second;
}

const EmulatedKernel* FindKernel(std::string_view name) {
  const auto found = Kernels().find(name);
  return found != Kernels().end() ? &found->second : nullptr;
}

absl::Status Run(const EmulatedKernel& kernel, int blocks, const void* argument, Probe* probe,
                 const Reaches& reaches) {
  if (blocks < 1 || kernel.threads > kMaxThreads) {
    return absl::InvalidArgumentError(
        absl::StrCat(kernel.name, " cannot run as ", blocks, " blocks of ", kernel.threads));
  }
  thread_local const auto own_machine = std::make_unique<Machine>();
  Machine& machine = *(running = own_machine.get());
  machine.kernel = &kernel;
  machine.argument = argument;
  machine.probe = probe;
  machine.reaches = &reaches;
  machine.broken_rule = nullptr;
  machine.random.seed(blocks);

  std::vector<int> order(blocks);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, machine.random);
  for (const int block : order) {
    machine.block = block;
    if (const char* rule = RunBlock(machine)) {
      return absl::InternalError(
          absl::StrCat(kernel.name, ", block ", block, ", thread ", machine.thread, ": ", rule));
    }
  }
  return absl::OkStatus();
}

namespace lane {

int ThreadIndex() { return running->thread; }
int BlockIndex() { return running->block; }

void BlockBarrier() {
  const int number = running->lanes[running->thread].barriers++;
  if (running->probe == nullptr || running->probe->removed_barrier != number) {
    MeetWave(AtBarrier, nullptr);
  }
}

void MeetWave(WaveOperation operation, void* operands) {
  Machine& machine = *running;
  if (machine.thread == machine.first_thread) machine.operation = operation;
  if (machine.operation != operation || machine.own_reads != machine.reads.size()) {
    Fail(operation == AtBarrier || machine.operation == AtBarrier
             ? "divergence: only some lanes of a wave came to a barrier"
             : "divergence: the lanes of a wave came to different instructions");
  }
  machine.operands[machine.thread % kLanes] = operands;
  machine.own_reads = 0;
  Fiber& own = machine.lanes[machine.thread].fiber;
  if (machine.thread == machine.last_thread) return own.SwitchTo(machine.scheduler);
  machine.thread += machine.thread < machine.last_thread ? 1 : -1;
  own.SwitchTo(machine.lanes[machine.thread].fiber);
}

void CheckReach(const void* data, size_t bytes) {
  const Reaches& reaches = *running->reaches;
  if (!reaches || running->lds.Holds(static_cast<const std::byte*>(data), bytes)) return;
  if (!reaches(data, bytes)) Fail("memory fault: neither device memory nor registered host memory");
}

void NoteLdsRead(const std::byte* from, int bytes) {
  Machine& machine = *running;
  if (const char* rule = machine.lds.Read(machine.thread / kLanes, from, bytes)) Fail(rule);
  if (machine.thread == machine.first_thread) machine.reads.push_back({.bytes = bytes});
  if (machine.own_reads == machine.reads.size() ||
      machine.reads[machine.own_reads].bytes != bytes) {
    Fail("divergence: the lanes of a wave came to different reads of LDS");
  }
  machine.reads[machine.own_reads++].offsets[machine.thread % kLanes] = machine.lds.OffsetOf(from);
}

void StartCopy(std::byte* to, uint32_t word) {
  struct Operands {
    std::byte* to;
    uint32_t word;
    const char* broken_rule;
  } own = {to, word, nullptr};
  Together<[](auto of) {
    for (int i = 0; i < kLanes; ++i) {
      of(i).broken_rule = of(i).to != of(0).to
                              ? "the lanes of a copy to LDS name different places"
                              : running->lds.StartCopy(running->thread / kLanes,
                                                       of(i).to + i * sizeof word, of(i).word);
    }
  }>(own);
  if (own.broken_rule != nullptr) Fail(own.broken_rule);
}

void FinishCopies() {
  MeetWave([](void* const*) { running->lds.FinishCopies(running->thread / kLanes); }, nullptr);
}

void Fail(const char* rule) {
  running->broken_rule = rule;
  running->lanes[running->thread].fiber.SwitchTo(running->scheduler);
  std::abort();
}

}  // namespace lane
}  // namespace sidewarp::testing::amd
