#include "tests/kernels/attention/attention_case.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "absl/strings/str_cat.h"

namespace sidewarp::testing {
namespace {

uint8_t FloatToFloat8(float value) {
  if (std::isnan(value)) return 0x7F;
  const float magnitude = std::min(std::abs(value), 448.0f);
  // Subnormals count in steps of 2^-9. Normals have a float's leading bits, biased by 7, not 127.
  const uint32_t bits = magnitude < 0x1p-6f
                            ? static_cast<uint32_t>(magnitude * 0x1p9f)
                            : (std::bit_cast<uint32_t>(magnitude) >> 20) - ((127 - 7) << 3);
  return bits | (std::signbit(value) ? 0x80 : 0);
}

}  // namespace

void FillInputs(AttentionCase& test, float q, float k, float v) {
  const kernels::AttentionProblem& problem = test.problem;
  test.q.assign(test.FirstQuery(problem.batch) * problem.heads * problem.head_dim, q);
  test.k.assign(test.FirstKey(problem.batch) * problem.kv_heads * problem.head_dim, k);
  test.v.assign(test.FirstKey(problem.batch) * problem.kv_heads * problem.value_dim, v);
}

std::string Describe(const AttentionCase& test) {
  const kernels::AttentionProblem& p = test.problem;
  std::string text =
      absl::StrCat(test.name, " (", NameOf(p.dtype), ", batch ", p.batch, ", ", p.queries,
                   " queries, ", p.keys, " keys, heads ", p.heads, "/", p.kv_heads, ", dims ",
                   p.head_dim, "/", p.value_dim, ", scale ", p.scale, ", layouts");
  for (const Layout& layout : {test.q_layout, test.k_layout, test.v_layout, test.out_layout}) {
    absl::StrAppend(&text, layout.heads_first ? " bhsd" : " bshd");
    if (layout.gap != 0) absl::StrAppend(&text, "+", layout.gap);
  }
  if (test.packed()) absl::StrAppend(&text, ", packed");
  if (p.q_offset) absl::StrAppend(&text, ", q_offset ", *p.q_offset);
  if (p.window_left) absl::StrAppend(&text, ", left ", *p.window_left);
  if (p.window_right) absl::StrAppend(&text, ", right ", *p.window_right);
  if (p.softcap != 0) absl::StrAppend(&text, ", softcap ", p.softcap);
  if (p.mask) absl::StrAppend(&text, ", ", NameOf(p.mask->dtype), " mask");
  if (p.alibi_slopes) absl::StrAppend(&text, ", ALiBi");
  if (p.sinks) absl::StrAppend(&text, ", sinks");
  if (p.round_mode != RoundMode::kNearestEven) {
    absl::StrAppend(&text, ", round mode ", static_cast<int>(p.round_mode));
  }
  return text + ")";
}

std::vector<std::byte> Encode(std::span<const float> values, DType dtype) {
  if (SizeOf(dtype) > 1) return EncodeFloats(values, dtype);
  std::vector<std::byte> bytes(values.size());
  std::ranges::transform(values, bytes.begin(), [dtype](float value) {
    return std::byte{dtype == DType::kBool ? static_cast<uint8_t>(value) : FloatToFloat8(value)};
  });
  return bytes;
}

int PrecisionOf(DType dtype) {
  switch (dtype) {
    case DType::kFloat16:
      return 11;
    case DType::kBFloat16:
      return 8;
    case DType::kFloat8E4M3:
      return 4;
    default:
      return 24;
  }
}

}  // namespace sidewarp::testing
