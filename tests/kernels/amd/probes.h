// What the kernels of probes.hip take.
#ifndef SIDEWARP_TESTS_KERNELS_AMD_PROBES_H_
#define SIDEWARP_TESTS_KERNELS_AMD_PROBES_H_
#include <cstdint>

namespace sidewarp::testing::amd {

inline constexpr int kProbeThreads = 128;

enum class Mistake {
  kNone,
  kNoWait,
  kSomeLanesSkipBarrier,
  kOneWaveSkipsBarrier,
  kNotUniform,
  kLanesInRowOrder,
  kResultLikeOperand,
};

struct ProbeArguments {
  const uint32_t* in;
  uint32_t* out;
  Mistake mistake;
};

}  // namespace sidewarp::testing::amd

#endif  // SIDEWARP_TESTS_KERNELS_AMD_PROBES_H_
