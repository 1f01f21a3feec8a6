// An attention problem with its inputs on the host.
#ifndef SIDEWARP_TESTS_KERNELS_ATTENTION_ATTENTION_CASE_H_
#define SIDEWARP_TESTS_KERNELS_ATTENTION_ATTENTION_CASE_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "kernels/attention.h"

namespace sidewarp::testing {

// How a tensor lies in memory.
struct Layout {
  bool heads_first = false;  // bhsd rather than bshd.
  int64_t gap = 0;           // Unused elements after each row, and as many again on each level up.
};

struct AttentionCase {
  std::string name;
  // Types, sizes and options. Of its pointers, spans and strides, only the mask's strides are set.
  kernels::AttentionProblem problem;
  std::vector<int64_t> query_starts, key_starts;  // If packed.
  Layout q_layout, k_layout, v_layout, out_layout;
  bool wants_lse = true;

  // Dense [token, head, dim], one sequence after another.
  std::vector<float> q, k, v;
  std::vector<float> mask;  // As its strides index it.
  std::vector<float> alibi_slopes, sinks;

  bool packed() const { return !query_starts.empty(); }
  // The token at which a sequence starts; for `problem.batch`, the number of tokens.
  int64_t FirstQuery(int64_t sequence) const {
    return packed() ? query_starts[sequence] : sequence * problem.queries;
  }
  int64_t FirstKey(int64_t sequence) const {
    return packed() ? key_starts[sequence] : sequence * problem.keys;
  }
};

template <class Float>
struct AttentionResult {
  std::vector<Float> out;  // [token, head, value dim]
  std::vector<Float> lse;  // [token, head]; empty if not wanted.
};

// Sizes q, k and v for the case's shape and sets all their elements.
void FillInputs(AttentionCase& test, float q, float k, float v);

// Its name, sizes and options, for a failure's message.
std::string Describe(const AttentionCase& test);

// As EncodeFloats, for bool and float8 too. float8 rounds toward zero.
std::vector<std::byte> Encode(std::span<const float> values, DType dtype);

// The bits of a significand, the leading one included.
int PrecisionOf(DType dtype);

}  // namespace sidewarp::testing

#endif  // SIDEWARP_TESTS_KERNELS_ATTENTION_ATTENTION_CASE_H_
