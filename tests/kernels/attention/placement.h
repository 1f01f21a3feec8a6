// Lays a case's tensors out in one piece of memory, with poison all around them.
#ifndef SIDEWARP_TESTS_KERNELS_ATTENTION_PLACEMENT_H_
#define SIDEWARP_TESTS_KERNELS_ATTENTION_PLACEMENT_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "tests/kernels/attention/attention_case.h"

namespace sidewarp::testing {

// The poison is a NaN in every float type, and true as a bool. It fills the outputs, the gaps
// between rows, and guards before and after each tensor. No tensor is better aligned than promised.
class Placement {
 public:
  // `test` must outlive it, and need not have its inputs before Image is called.
  explicit Placement(const AttentionCase& test);

  // Without pointers, as a kernel's const methods are given it.
  const kernels::AttentionProblem& problem() const { return problem_; }

  // The memory before the launch.
  std::vector<std::byte> Image();
  // The problem, once the image has been copied to `base`.
  kernels::AttentionProblem ProblemAt(std::byte* base) const;
  // The result in the memory after the launch. An error if any other byte has changed.
  absl::StatusOr<AttentionResult<float>> Read(std::span<const std::byte> before,
                                              std::vector<std::byte> after) const;

 private:
  struct Tensor {
    DType dtype;
    int64_t batch, tokens, heads, dim;
    kernels::HeadTensor<void*> strides;
    size_t start = 0;

    Tensor(const AttentionCase& test, Layout layout, DType dtype, int64_t tokens, int64_t heads,
           int64_t dim);
    size_t Bytes() const;
    size_t RowBytes() const { return dim * SizeOf(dtype); }
    // Where each row lies in the image, in the order of a dense [batch, token, head].
    std::vector<size_t> RowStarts() const;
  };

  const AttentionCase& test_;
  kernels::AttentionProblem problem_;
  Tensor q_, k_, v_, out_;
  size_t lse_ = 0, mask_ = 0, alibi_slopes_ = 0, sinks_ = 0;
};

}  // namespace sidewarp::testing

#endif  // SIDEWARP_TESTS_KERNELS_ATTENTION_PLACEMENT_H_
