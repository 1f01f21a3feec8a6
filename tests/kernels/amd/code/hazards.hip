// Kernels that read an MFMA's result at once: rightly, and through inline assembly, before which
// the compiler leaves out the wait states. They are never run.
#include "kernels/hip/primitives.h"

namespace sidewarp::kernels::hip {
namespace {

struct Memory {
  std::byte* data;
  int turns;
};

template <DType kType>
SW_WAVE_FN Sums Square(const Memory& memory, Sums sums = {}) {
  const auto own = LoadGlobal<Fragment<kType>>(memory.data + size_t{16} * wave::ThreadIndex());
  sums = Mfma(own, own, sums);
  wave::ScheduleBarrier();
  return sums;
}

SW_WAVE_FN float DoubleInAssembly(float value) {
  asm volatile("v_add_f32 %0, %1, %1" : "=v"(value) : "v"(value));
  return value;
}

template <DType kType>
SW_WAVE_FN void Padded(const Memory& memory) {
  StoreGlobal(memory.data, Square<kType>(memory)[0] * 2);
}

SW_WAVE_FN void Planted(const Memory& memory) {
  StoreGlobal(memory.data, DoubleInAssembly(Square<DType::kBFloat16>(memory)[0]));
}

// The reader comes before the MFMA in the code, and after it in time.
SW_WAVE_FN void PlantedAroundALoop(const Memory& memory) {
  Sums sums = {};
#pragma unroll 1
  for (int turn = 0; turn < memory.turns; ++turn) {
    StoreGlobal(memory.data, DoubleInAssembly(sums[0]));
    sums = Square<DType::kBFloat16>(memory, sums);
  }
}

}  // namespace

SW_HIP_KERNEL(padded_bfloat16, 512, Padded<DType::kBFloat16>);
SW_HIP_KERNEL(padded_float16, 512, Padded<DType::kFloat16>);
SW_HIP_KERNEL(padded_float32, 512, Padded<DType::kFloat32>);
SW_HIP_KERNEL(planted, 512, Planted);
SW_HIP_KERNEL(planted_around_a_loop, 512, PlantedAroundALoop);

}  // namespace sidewarp::kernels::hip
