#include "kernels/cuda/hopper/limits.h"

#include <algorithm>
#include <string_view>

#include "absl/base/no_destructor.h"
#include "absl/strings/str_cat.h"
#include "kernels/cuda/hopper/planner.h"
#include "kernels/cuda/hopper/work.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::kernels::cuda::hopper {
namespace {

// The kernel counts the items of one request in 32 bits.
constexpr int64_t kMaxCount = int64_t{1} << 30;

// The copy engine takes strides that are multiples of 16 bytes, below this.
constexpr int64_t kEndOfStrides = int64_t{1} << 40;

absl::Status Refuse(std::string_view field, const absl::AlphaNum& value, std::string_view ability) {
  return absl::InvalidArgumentError(
      absl::StrCat(field, " is ", value, "; the hopper backend takes ", ability));
}

absl::Status CheckAtMost(std::string_view field, int64_t value, int64_t most) {
  return value <= most ? absl::OkStatus() : Refuse(field, value, absl::StrCat("at most ", most));
}

// Whether so many elements are a multiple of 16 bytes, and fewer than `end_bytes`.
absl::Status CheckStepped(std::string_view field, std::string_view tensor, int64_t value,
                          DType dtype, int64_t end_bytes) {
  const auto step = static_cast<int64_t>(kTensorAlignment / SizeOf(dtype));
  const int64_t most = (end_bytes - 1) / static_cast<int64_t>(kTensorAlignment) * step;
  if (value >= 0 && value <= most && value % step == 0) return absl::OkStatus();
  return Refuse(absl::StrCat(field, tensor), value,
                absl::StrCat("multiples of ", step, " up to ", most));
}

template <class Pointer>
absl::Status CheckStrides(std::string_view name, const HeadTensor<Pointer>& tensor, DType dtype) {
  for (const int64_t stride : {tensor.batch_stride, tensor.token_stride, tensor.head_stride}) {
    SW_RETURN_IF_ERROR(CheckStepped("a stride of ", name, stride, dtype, kEndOfStrides));
  }
  return CheckStepped("the token stride of ", name, tensor.token_stride, dtype, kWrappingStride);
}

absl::Status CheckCounts(const AttentionProblem& problem) {
  SW_RETURN_IF_ERROR(CheckAtMost("queries", problem.queries, kMaxTokens));
  SW_RETURN_IF_ERROR(CheckAtMost("keys", problem.keys, kMaxTokens));
  SW_RETURN_IF_ERROR(CheckAtMost("batch", problem.batch, kMaxCount));
  SW_RETURN_IF_ERROR(CheckAtMost("the size of the sequences' plan",
                                 static_cast<int64_t>(PlanBytesOf(problem)),
                                 PlanMemory::kProblemBytes));
  const int64_t heads = problem.heads * (problem.packed() ? 1 : problem.batch);
  SW_RETURN_IF_ERROR(CheckAtMost("batch x heads", heads, kMaxCount));
  const int32_t tiles =
      CountTiles(static_cast<int32_t>(problem.queries), kTilings[TilingOf(problem)].tile_queries());
  return CheckAtMost("batch x heads x tiles of queries", heads * tiles, kMaxCount);
}

int64_t MostQueries(const AttentionProblem& problem) {
  int64_t most = problem.packed() ? 0 : problem.queries;
  for (size_t i = 1; i < problem.query_starts.size(); ++i) {
    most = std::max(most, problem.query_starts[i] - problem.query_starts[i - 1]);
  }
  return most;
}

// The mma.sync kernel is slower by about kSpeedup, but it packs the heads of a group into one tile
// and shares a long run of keys among blocks. These decide a result's bits, so they do not depend
// on the GPU.
constexpr double kSpeedup = 2.5;
constexpr double kBlocks = 128;
constexpr int64_t kShortRun = 2048;  // Of keys: it is over before sharing it would pay.

// Whether a step fills enough of the tiles, and of the GPU, to be faster here.
bool IsLong(const PagedAttentionProblem& problem) {
  const AttentionProblem& step = problem.step;
  const int64_t rows = kTilings[TilingOf(step)].tile_queries();
  const int64_t window = step.window_left.value_or(kMaxPosition) + step.window_right.value_or(0);
  double wanted = 0, computed = 0;  // Scores of one head.
  int64_t longest = 0;
  for (size_t i = 0; i < problem.sequences.size(); ++i) {
    const int64_t queries = step.query_starts[i + 1] - step.query_starts[i];
    if (queries == 0) continue;
    const int64_t keys = problem.sequences[i].length + step.key_starts[i + 1] - step.key_starts[i];
    const int64_t run = std::clamp<int64_t>(keys, 1, window + rows);
    const int64_t padded = (queries + rows - 1) / rows * rows;
    wanted += static_cast<double>(queries) * static_cast<double>(run);
    computed += static_cast<double>(padded) * static_cast<double>(run);
    longest = std::max(longest, run);
  }
  const double longest_item = longest > kShortRun ? static_cast<double>(rows * longest) : 0;
  return std::max(computed, longest_item * kBlocks / step.heads) < kSpeedup * wanted;
}

}  // namespace

absl::Status CheckLimits(const AttentionProblem& problem) {
  const DType dtype = problem.dtype;
  if (dtype == DType::kFloat32)
    return Refuse("dtype", NameOf(dtype), "float16, bfloat16 and float8");
  if (dtype == DType::kFloat8E4M3 && MostQueries(problem) < kMinFloat8Queries) {
    return Refuse("queries", MostQueries(problem),
                  absl::StrCat("float8 from ", kMinFloat8Queries, " on"));
  }
  const auto end_of_rows = static_cast<int64_t>(kMaxHeadDim * SizeOf(dtype) + 1);
  SW_RETURN_IF_ERROR(CheckStepped("head_dim", "", problem.head_dim, dtype, end_of_rows));
  SW_RETURN_IF_ERROR(CheckStepped("value_dim", "", problem.value_dim, dtype, end_of_rows));
  SW_RETURN_IF_ERROR(CheckCounts(problem));
  SW_RETURN_IF_ERROR(CheckStrides("q", problem.q, dtype));
  SW_RETURN_IF_ERROR(CheckStrides("k", problem.k, dtype));
  SW_RETURN_IF_ERROR(CheckStrides("v", problem.v, dtype));
  SW_RETURN_IF_ERROR(CheckStrides("out", problem.out, problem.out_dtype()));
  if (!problem.mask) return absl::OkStatus();
  return CheckAtMost("the mask's key stride", problem.mask->key_stride, kMaxCount / sizeof(float));
}

absl::Status CheckLimits(const PagedAttentionProblem& problem) {
  static_assert(kMaxCachedTokens <= kMaxTokens);
  if (SizeOf(problem.layout.dtype) != 2 || !IsLong(problem)) {
    // Every decode comes by here, and has no time for writing a message of its own.
    static const absl::NoDestructor<absl::Status> kRefusal(absl::InvalidArgumentError(
        "the hopper backend takes long steps on float16 and bfloat16 pages"));
    return *kRefusal;
  }
  // The map of values starts a box early, which must not be before the page.
  SW_RETURN_IF_ERROR(
      CheckAtMost("value_dim", problem.layout.value_dim,
                  int64_t{problem.layout.head_dim} * (kPageTokenStep / kPagedBoxKeys)));
  return CheckLimits(problem.step);
}

}  // namespace sidewarp::kernels::cuda::hopper
