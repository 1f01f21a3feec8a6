// Small kernels, right and wrong, that show what the emulator catches.
#include "kernels/hip/primitives.h"
#include "tests/kernels/amd/probes.h"

namespace sidewarp::testing::amd {
namespace {

namespace hip = kernels::hip;
namespace wave = kernels::wave;

SW_WAVE_FN int OwnLane() { return wave::ThreadIndex() % wave::kWaveSize; }

struct Words {
  alignas(16) uint32_t at[4096];
};

// Twice, each wave takes the words of the other, in plain accesses that the emulator cannot see.
SW_WAVE_FN void Swap(const ProbeArguments& arguments, Words& lds) {
  uint32_t word = arguments.in[wave::ThreadIndex()];
  for (int round = 0; round < 2; ++round) {
    lds.at[wave::ThreadIndex()] = word;
    wave::BlockBarrier();
    word = lds.at[wave::ThreadIndex() ^ wave::kWaveSize] + 1;
    wave::BlockBarrier();
  }
  arguments.out[wave::BlockIndex() * kProbeThreads + wave::ThreadIndex()] = word;
}

// Twice, each wave copies 64 words to LDS, and reads a pair of the other's.
SW_WAVE_FN void Copy(const ProbeArguments& arguments, Words& lds) {
  const int first = wave::ThreadIndex() - OwnLane();
  for (int round = 0; round < 2; ++round) {
    hip::StartCopyToLds(reinterpret_cast<std::byte*>(&lds.at[first]),
                        reinterpret_cast<const std::byte*>(&arguments.in[wave::ThreadIndex()]));
    if (arguments.mistake != Mistake::kNoWait) hip::WaitForCopies();
    wave::BlockBarrier();
    const int pair = (wave::ThreadIndex() ^ wave::kWaveSize) & ~1;
    arguments.out[wave::ThreadIndex()] =
        hip::ReadLds<uint64_t>(reinterpret_cast<std::byte*>(&lds.at[pair])) >> OwnLane() % 2 * 32;
    wave::BlockBarrier();
  }
}

SW_WAVE_FN void Diverge(const ProbeArguments& arguments) {
  if (arguments.mistake == Mistake::kSomeLanesSkipBarrier && OwnLane() == 7) return;
  if (arguments.mistake == Mistake::kOneWaveSkipsBarrier && wave::ThreadIndex() < 64) return;
  if (arguments.mistake == Mistake::kNotUniform) hip::Uniform(OwnLane());
  wave::BlockBarrier();
}

// Each lane reads what nobody wrote, at the offset that `in` gives it.
template <class T>
SW_WAVE_FN void Read(const ProbeArguments& arguments, Words& lds) {
  const std::byte* from = reinterpret_cast<std::byte*>(&lds) + arguments.in[OwnLane()];
  arguments.out[OwnLane()] = hip::ReadLds<T>(from).at[0];
}

// `in` is two matrices of 16 x 16 bfloat16, and `out` the first times the transpose of the second.
SW_WAVE_FN void Multiply(const ProbeArguments& arguments) {
  const int row = OwnLane() % 16, quad = OwnLane() / 16;
  const auto fragment = [&](int matrix, int at) {
    return hip::LoadGlobal<hip::Fragment<DType::kBFloat16>>(
        reinterpret_cast<const std::byte*>(&arguments.in[matrix * 128 + at * 2]));
  };
  const int right = row * 4 + quad;
  const int a = arguments.mistake == Mistake::kLanesInRowOrder ? OwnLane() : right;
  const hip::Sums sums = hip::Mfma(fragment(0, a), fragment(1, right), hip::Sums{});
  for (int r = 0; r < 4; ++r) {
    const int at = arguments.mistake == Mistake::kResultLikeOperand ? row * 16 + 4 * quad + r
                                                                    : (4 * quad + r) * 16 + row;
    arguments.out[at] = static_cast<uint32_t>(sums[r]);
  }
}

}  // namespace

SW_HIP_KERNEL(probe_swap, kProbeThreads, Swap);
SW_HIP_KERNEL(probe_copy, kProbeThreads, Copy);
SW_HIP_KERNEL(probe_diverge, kProbeThreads, Diverge);
SW_HIP_KERNEL(probe_read_8, 64, (Read<wave::Vector<uint32_t, 2>>));
SW_HIP_KERNEL(probe_read_16, 64, (Read<wave::Vector<uint32_t, 4>>));
SW_HIP_KERNEL(probe_multiply, 64, Multiply);

}  // namespace sidewarp::testing::amd
