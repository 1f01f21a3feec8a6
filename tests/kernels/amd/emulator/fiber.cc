#include "tests/kernels/amd/emulator/fiber.h"

asm(R"(
  .pushsection .text
  .globl SidewarpSwitchStack
  .hidden SidewarpSwitchStack
  .type SidewarpSwitchStack, @function
SidewarpSwitchStack:
  .irp saved, rbx, rbp, r12, r13, r14, r15
  push %\saved
  .endr
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  .irp saved, r15, r14, r13, r12, rbp, rbx
  pop %\saved
  .endr
  ret
  .popsection
)");

namespace sidewarp::testing::amd {

void Fiber::Start(void (*entry)()) {
  // Stacks a power of two apart would all fall into the same sets of the caches.
  constexpr size_t kSlots = (8 << 10) + 56;
  constexpr size_t kSavedRegisters = 6;
  if (stack_ == nullptr) stack_ = std::make_unique_for_overwrite<void*[]>(kSlots);
  stack_[kSlots - 1] = nullptr;  // Where `entry` would return to.
  stack_[kSlots - 2] = reinterpret_cast<void*>(entry);
  top_ = static_cast<void*>(&stack_[kSlots - 2 - kSavedRegisters]);
}

}  // namespace sidewarp::testing::amd
