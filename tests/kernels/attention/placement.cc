#include "tests/kernels/attention/placement.h"

#include <algorithm>
#include <cstring>

#include "absl/strings/str_cat.h"

namespace sidewarp::testing {
namespace {

constexpr std::byte kPoison{0xFF};
constexpr size_t kGuardBytes = 4096;

// Adds poison to `image` for a tensor and the guard after it. Returns where the tensor starts.
size_t Reserve(std::vector<std::byte>& image, size_t bytes) {
  const size_t start = (image.size() / 256 + 1) * 256 + kernels::kTensorAlignment;
  image.resize(start + bytes + kGuardBytes, kPoison);
  return start;
}

size_t Append(std::vector<std::byte>& image, std::span<const float> values, DType dtype) {
  const std::vector<std::byte> bytes = Encode(values, dtype);
  const size_t start = Reserve(image, bytes.size());
  std::ranges::copy(bytes, &image[start]);
  return start;
}

template <class Pointer>
void SetStrides(kernels::HeadTensor<Pointer>& tensor, const kernels::HeadTensor<void*>& strides) {
  tensor = {nullptr, strides.batch_stride, strides.token_stride, strides.head_stride};
}

}  // namespace

Placement::Tensor::Tensor(const AttentionCase& test, Layout layout, DType dtype, int64_t tokens,
                          int64_t heads, int64_t dim)
    : dtype(dtype),
      batch(test.packed() ? 1 : test.problem.batch),
      tokens(tokens),
      heads(heads),
      dim(dim) {
  const int64_t inner = dim + layout.gap;
  const int64_t outer = inner * (layout.heads_first ? tokens : heads) + layout.gap;
  strides.token_stride = layout.heads_first ? inner : outer;
  strides.head_stride = layout.heads_first ? outer : inner;
  if (!test.packed()) {
    strides.batch_stride = outer * (layout.heads_first ? heads : tokens) + layout.gap;
  }
}

size_t Placement::Tensor::Bytes() const {
  if (tokens == 0) return 0;
  return SizeOf(dtype) * ((batch - 1) * strides.batch_stride + (tokens - 1) * strides.token_stride +
                          (heads - 1) * strides.head_stride + dim);
}

std::vector<size_t> Placement::Tensor::RowStarts() const {
  std::vector<size_t> starts;
  for (int64_t b = 0; b < batch; ++b) {
    for (int64_t t = 0; t < tokens; ++t) {
      for (int64_t h = 0; h < heads; ++h) {
        const int64_t index =
            b * strides.batch_stride + t * strides.token_stride + h * strides.head_stride;
        starts.push_back(start + index * SizeOf(dtype));
      }
    }
  }
  return starts;
}

Placement::Placement(const AttentionCase& test)
    : test_(test),
      problem_(test.problem),
      q_(test, test.q_layout, problem_.dtype, problem_.queries, problem_.heads, problem_.head_dim),
      k_(test, test.k_layout, problem_.dtype, problem_.keys, problem_.kv_heads, problem_.head_dim),
      v_(test, test.v_layout, problem_.dtype, problem_.keys, problem_.kv_heads, problem_.value_dim),
      out_(test, test.out_layout, problem_.out_dtype(), problem_.queries, problem_.heads,
           problem_.value_dim) {
  problem_.query_starts = test.query_starts;
  problem_.key_starts = test.key_starts;
  SetStrides(problem_.q, q_.strides);
  SetStrides(problem_.k, k_.strides);
  SetStrides(problem_.v, v_.strides);
  SetStrides(problem_.out, out_.strides);
}

std::vector<std::byte> Placement::Image() {
  std::vector<std::byte> image(kGuardBytes, kPoison);
  for (Tensor* tensor : {&q_, &k_, &v_, &out_}) tensor->start = Reserve(image, tensor->Bytes());
  const auto scatter = [&](const Tensor& tensor, std::span<const float> values) {
    const std::vector<std::byte> dense = Encode(values, tensor.dtype);
    const std::byte* row = dense.data();
    for (const size_t start : tensor.RowStarts()) {
      std::memcpy(&image[start], row, tensor.RowBytes());
      row += tensor.RowBytes();
    }
  };
  scatter(q_, test_.q);
  scatter(k_, test_.k);
  scatter(v_, test_.v);
  lse_ = Reserve(image, out_.batch * out_.tokens * out_.heads * sizeof(float));
  if (problem_.mask) mask_ = Append(image, test_.mask, problem_.mask->dtype);
  if (problem_.alibi_slopes) alibi_slopes_ = Append(image, test_.alibi_slopes, DType::kFloat32);
  if (problem_.sinks) sinks_ = Append(image, test_.sinks, DType::kFloat32);
  return image;
}

kernels::AttentionProblem Placement::ProblemAt(std::byte* base) const {
  const auto floats = [base](size_t start) { return reinterpret_cast<float*>(base + start); };
  kernels::AttentionProblem problem = problem_;
  problem.q.data = base + q_.start;
  problem.k.data = base + k_.start;
  problem.v.data = base + v_.start;
  problem.out.data = base + out_.start;
  if (test_.wants_lse) problem.lse = floats(lse_);
  if (problem.mask) problem.mask->data = base + mask_;
  if (problem.alibi_slopes) problem.alibi_slopes = floats(alibi_slopes_);
  if (problem.sinks) problem.sinks = floats(sinks_);
  return problem;
}

absl::StatusOr<AttentionResult<float>> Placement::Read(std::span<const std::byte> before,
                                                       std::vector<std::byte> after) const {
  // Taking the outputs away must leave the memory as it was.
  const auto take = [&](size_t start, size_t bytes, std::vector<std::byte>& to) {
    to.insert(to.end(), &after[start], &after[start + bytes]);
    std::fill_n(&after[start], bytes, kPoison);
  };
  std::vector<std::byte> out, lse;
  for (const size_t start : out_.RowStarts()) take(start, out_.RowBytes(), out);
  for (int64_t token = 0; test_.wants_lse && token < out_.batch * out_.tokens; ++token) {
    for (int64_t head = 0; head < out_.heads; ++head) {
      const int64_t plane = token / out_.tokens * out_.heads + head;
      take(lse_ + (plane * out_.tokens + token % out_.tokens) * sizeof(float), sizeof(float), lse);
    }
  }
  if (std::memcmp(before.data(), after.data(), before.size()) != 0) {
    return absl::DataLossError(absl::StrCat(
        Describe(test_), ": byte ", std::ranges::mismatch(before, after).in1 - before.begin(),
        " is no output but was written; out starts at ", out_.start, " and lse at ", lse_));
  }
  return AttentionResult<float>{DecodeFloats(out, out_.dtype), DecodeFloats(lse, DType::kFloat32)};
}

}  // namespace sidewarp::testing
