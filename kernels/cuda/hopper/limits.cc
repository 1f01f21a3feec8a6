#include "kernels/cuda/hopper/limits.h"

#include <string_view>

#include "absl/strings/str_cat.h"
#include "kernels/cuda/hopper/planner.h"
#include "kernels/cuda/hopper/work.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::kernels::cuda::hopper {
namespace {

// The kernel counts the items of one request in 32 bits.
constexpr int64_t kMaxCount = int64_t{1} << 30;

// The copy engine takes strides that are multiples of 16 bytes, below 2^40.
constexpr int64_t kStrideStep = kTensorAlignment / kElementBytes;
constexpr int64_t kMaxStride = (int64_t{1} << 40) / kElementBytes - kStrideStep;

absl::Status Refuse(std::string_view field, const absl::AlphaNum& value, std::string_view ability) {
  return absl::InvalidArgumentError(
      absl::StrCat(field, " is ", value, "; the hopper backend takes ", ability));
}

absl::Status CheckAtMost(std::string_view field, int64_t value, int64_t most) {
  return value <= most ? absl::OkStatus() : Refuse(field, value, absl::StrCat("at most ", most));
}

bool IsStepped(int64_t value, int64_t most) {
  return value >= 0 && value <= most && value % kStrideStep == 0;
}

absl::Status RefuseStep(std::string_view field, int64_t value, int64_t most) {
  return Refuse(field, value, absl::StrCat("multiples of ", kStrideStep, " up to ", most));
}

template <class Pointer>
absl::Status CheckStrides(std::string_view name, const HeadTensor<Pointer>& tensor) {
  for (const int64_t stride : {tensor.batch_stride, tensor.token_stride, tensor.head_stride}) {
    if (!IsStepped(stride, kMaxStride)) {
      return RefuseStep(absl::StrCat("a stride of ", name), stride, kMaxStride);
    }
  }
  constexpr int64_t kMaxTokenStride = kWrappingStride / kElementBytes - kStrideStep;
  if (tensor.token_stride <= kMaxTokenStride) return absl::OkStatus();
  return RefuseStep(absl::StrCat("the token stride of ", name), tensor.token_stride,
                    kMaxTokenStride);
}

absl::Status CheckCounts(const AttentionProblem& problem) {
  SW_RETURN_IF_ERROR(CheckAtMost("queries", problem.queries, kMaxTokens));
  SW_RETURN_IF_ERROR(CheckAtMost("keys", problem.keys, kMaxTokens));
  constexpr int64_t kMaxPacked = (PlanMemory::kProblemBytes - sizeof(Request)) / sizeof(Segment);
  SW_RETURN_IF_ERROR(
      CheckAtMost("batch", problem.batch, problem.packed() ? kMaxPacked : kMaxCount));
  const int64_t heads = problem.heads * (problem.packed() ? 1 : problem.batch);
  SW_RETURN_IF_ERROR(CheckAtMost("batch x heads", heads, kMaxCount));
  const int32_t tiles =
      CountTiles(static_cast<int32_t>(problem.queries), kTilings[TilingOf(problem)].tile_queries());
  return CheckAtMost("batch x heads x tiles of queries", heads * tiles, kMaxCount);
}

}  // namespace

absl::Status CheckLimits(const AttentionProblem& problem) {
  if (problem.dtype != DType::kFloat16 && problem.dtype != DType::kBFloat16) {
    return Refuse("dtype", NameOf(problem.dtype), "float16 and bfloat16");
  }
  if (!IsStepped(problem.head_dim, kMaxHeadDim)) {
    return RefuseStep("head_dim", problem.head_dim, kMaxHeadDim);
  }
  if (!IsStepped(problem.value_dim, kMaxHeadDim)) {
    return RefuseStep("value_dim", problem.value_dim, kMaxHeadDim);
  }
  SW_RETURN_IF_ERROR(CheckCounts(problem));
  SW_RETURN_IF_ERROR(CheckStrides("q", problem.q));
  SW_RETURN_IF_ERROR(CheckStrides("k", problem.k));
  SW_RETURN_IF_ERROR(CheckStrides("v", problem.v));
  SW_RETURN_IF_ERROR(CheckStrides("out", problem.out));
  if (!problem.mask) return absl::OkStatus();
  return CheckAtMost("the mask's key stride", problem.mask->key_stride, kMaxCount / sizeof(float));
}

}  // namespace sidewarp::kernels::cuda::hopper
