#include "sidewarp/merge.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <string_view>
#include <vector>

#include "absl/strings/str_format.h"
#include "sidewarp/status_macros.h"

namespace sidewarp {
namespace {

constexpr float kNoKeys = -std::numeric_limits<float>::infinity();

absl::Status CheckPart(size_t index, std::string_view name, const Tensor& tensor, DType dtype,
                       const Shape& shape) {
  if (!tensor.has_value() || tensor.on_gpu()) {
    return absl::InvalidArgumentError(
        absl::StrFormat("parts[%d].%s is %s; each part needs an out and an lse in host memory",
                        index, name, tensor.has_value() ? "on a GPU" : "missing"));
  }
  if (tensor.dtype() == dtype && tensor.shape() == shape &&
      ByteSize(dtype, shape) == tensor.bytes().size()) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(absl::StrFormat(
      "parts[%d].%s is %s %s in %d bytes; to go with parts[0].out it must be a whole %s %s", index,
      name, NameOf(tensor.dtype()), ShapeText(tensor.shape()), tensor.bytes().size(), NameOf(dtype),
      ShapeText(shape)));
}

// Adds up one row of the parts into `sums`, which holds zeros, and returns its lse.
float MergeRow(std::span<const AttentionResult> parts, size_t row, size_t lse_index,
               std::span<float> sums) {
  const auto lse_of = [&](const AttentionResult& part) {
    return part.lse.values<float>()[lse_index];
  };
  float top = kNoKeys;
  for (const AttentionResult& part : parts) top = std::max(top, lse_of(part));
  if (top == kNoKeys) top = 0;
  float total = 0;
  for (const AttentionResult& part : parts) total += std::exp(lse_of(part) - top);
  for (const AttentionResult& part : parts) {
    if (lse_of(part) == kNoKeys) continue;  // Whatever an empty part holds has no effect.
    const float share = std::exp(lse_of(part) - top) / total;
    const size_t size = sums.size() * SizeOf(part.out.dtype());
    const std::vector<float> values =
        DecodeFloats(part.out.bytes().subspan(row * size, size), part.out.dtype());
    for (size_t i = 0; i < sums.size(); ++i) sums[i] += share * values[i];
  }
  return top + std::log(total);
}

}  // namespace

absl::StatusOr<AttentionResult> Merge(std::span<const AttentionResult> parts, Layout layout) {
  if (parts.empty()) return absl::InvalidArgumentError("parts is empty; it must have one or more");
  const DType dtype = parts[0].out.dtype();
  const Shape& shape = parts[0].out.shape();
  const size_t axes = shape.size();
  if ((axes != 3 && axes != 4) ||
      (dtype != DType::kFloat32 && dtype != DType::kFloat16 && dtype != DType::kBFloat16)) {
    return absl::InvalidArgumentError(
        absl::StrFormat("parts[0].out is %s %s; it must be float32, float16 or bfloat16, with 4 "
                        "axes, or 3 if packed",
                        NameOf(dtype), ShapeText(shape)));
  }
  // An lse has its heads before its queries, whatever the layout.
  const bool transposed = axes == 3 || layout == Layout::kBshd;
  Shape lse_shape(shape.begin(), shape.end() - 1);
  if (transposed) std::swap(lse_shape[axes - 3], lse_shape[axes - 2]);
  for (size_t i = 0; i < parts.size(); ++i) {
    SW_RETURN_IF_ERROR(CheckPart(i, "out", parts[i].out, dtype, shape));
    SW_RETURN_IF_ERROR(CheckPart(i, "lse", parts[i].lse, DType::kFloat32, lse_shape));
  }

  AttentionResult merged;
  SW_ASSIGN_OR_RETURN(merged.lse, Tensor::Allocate(DType::kFloat32, lse_shape));
  const std::span<float> lse = merged.lse.mutable_values<float>();
  const size_t heads = lse_shape[axes - 3];
  const size_t queries = lse_shape[axes - 2];
  const size_t dim = shape.back();
  std::vector<float> sums(lse.size() * dim);
  for (size_t row = 0; row < lse.size(); ++row) {
    const size_t inner = row % (heads * queries);
    const size_t index = transposed ? row - inner + inner % heads * queries + inner / heads : row;
    lse[index] = MergeRow(parts, row, index, std::span(sums).subspan(row * dim, dim));
  }
  SW_ASSIGN_OR_RETURN(merged.out, Tensor::FromFloats(sums, dtype, shape));
  return merged;
}

}  // namespace sidewarp
