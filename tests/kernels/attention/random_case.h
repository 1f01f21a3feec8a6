// Seeded random attention cases.
#ifndef SIDEWARP_TESTS_KERNELS_ATTENTION_RANDOM_CASE_H_
#define SIDEWARP_TESTS_KERNELS_ATTENTION_RANDOM_CASE_H_

#include <cstdint>
#include <span>
#include <vector>

#include "tests/kernels/attention/attention_case.h"

namespace sidewarp::testing {

// The ways in which a case can go beyond the core: float16 or bfloat16, dim 64 or 128, both
// layouts, grouped heads, any lengths, causal or not, q_offset, and lse or not.
enum class Extra : uint8_t {
  kFloat32,
  kFloat8,
  kLargeDims,  // 256, or 192 with 128 for v.
  kAnyDims,
  kAlignedGaps,  // Strides that are not dense, but multiples of 16 bytes.
  kAnyGaps,
  kMixedLayouts,
  kPacked,
  kWindow,
  kScaleNotPositive,
  kSoftcap,
  kAlibi,
  kSinks,
  kBoolMask,
  kFloatMask,
  kRoundMode,
};
inline constexpr int kExtraCount = static_cast<int>(Extra::kRoundMode) + 1;

// A case without its inputs. Of two extras that exclude each other, one is left out.
AttentionCase DrawShape(uint64_t seed, std::span<const Extra> extras = {},
                        int64_t more_queries = 0);

// Gives the case random inputs that its types hold exactly.
void DrawInputs(uint64_t seed, AttentionCase& test);

// About a third of all extras, in random order.
std::vector<Extra> DrawExtras(uint64_t seed);

}  // namespace sidewarp::testing

#endif  // SIDEWARP_TESTS_KERNELS_ATTENTION_RANDOM_CASE_H_
