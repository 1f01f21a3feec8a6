#include "kernels/self_check.h"

#include <array>
#include <cmath>
#include <vector>

#include "absl/strings/str_cat.h"
#include "kernels/blocking_runner.h"
#include "sidewarp/narrow_float.h"

namespace sidewarp::kernels {
namespace {

absl::Status Compare(BlockingRunner& runner, std::string_view op, const void* out, DType dtype,
                     std::span<const float> expected) {
  SW_ASSIGN_OR_RETURN(const auto bytes, runner.Download(out, expected.size() * SizeOf(dtype)));
  const std::vector<float> actual = DecodeFloats(bytes, dtype);
  for (size_t i = 0; i < expected.size(); ++i) {
    if (std::abs(actual[i] - expected[i]) <= 0.02F) continue;
    return absl::InternalError(absl::StrCat("the ", op, " kernel failed its self-check: element ",
                                            i, " is ", actual[i], " and should be ", expected[i]));
  }
  return absl::OkStatus();
}

// One query scores two keys 0 and ln 3, so their values weigh a quarter and three quarters.
constexpr size_t kDim = 64;

AttentionProblem TwoKeys() {
  return {.dtype = DType::kBFloat16,
          .batch = 1,
          .queries = 1,
          .keys = 2,
          .heads = 1,
          .kv_heads = 1,
          .head_dim = kDim,
          .value_dim = kDim,
          .q = {nullptr, 0, kDim, kDim},
          .k = {nullptr, 0, kDim, kDim},
          .v = {nullptr, 0, kDim, kDim},
          .out = {nullptr, 0, kDim, kDim},
          .scale = std::log(3.0F)};
}

// Returns the output to expect.
absl::StatusOr<std::vector<float>> UploadTwoKeys(BlockingRunner& runner,
                                                 AttentionProblem& problem) {
  std::vector<float> q(kDim), k(2 * kDim), v(2 * kDim), expected(kDim);
  q[5] = k[kDim + 5] = 1;
  for (size_t i = 0; i < kDim; ++i) {
    v[i] = 4;
    v[kDim + i] = static_cast<float>(i) / 32;
    expected[i] = 0.25F * v[i] + 0.75F * v[kDim + i];
  }
  SW_ASSIGN_OR_RETURN(problem.q.data, runner.Upload(EncodeFloats(q, problem.dtype)));
  SW_ASSIGN_OR_RETURN(problem.k.data, runner.Upload(EncodeFloats(k, problem.dtype)));
  SW_ASSIGN_OR_RETURN(problem.v.data, runner.Upload(EncodeFloats(v, problem.dtype)));
  SW_ASSIGN_OR_RETURN(problem.out.data, runner.Upload(EncodeFloats(q, problem.dtype)));
  return expected;
}

absl::Status CheckAttention(Device& device, BlockingRunner& runner) {
  AttentionProblem problem = TwoKeys();
  problem.q.batch_stride = problem.out.batch_stride = kDim;
  problem.k.batch_stride = problem.v.batch_stride = 2 * kDim;
  if (!device.attention().Check(problem).ok()) return absl::OkStatus();  // It has no such kernel.
  SW_ASSIGN_OR_RETURN(const std::vector<float> expected, UploadTwoKeys(runner, problem));
  SW_RETURN_IF_ERROR(runner.Run<AttentionProblem>(device.attention(), {{&problem}}));
  return Compare(runner, "attention", problem.out.data, problem.dtype, expected);
}

// One launch imports the first key, into the second page of a pool full of NaNs. The next is a
// decode step.
absl::Status CheckPagedAttention(Device& device, BlockingRunner& runner) {
  const std::array<int64_t, 2> none = {0, 0}, one = {0, 1};
  const std::array<uint32_t, 1> pages = {1};
  const CachedSequence empty = {.pages = pages}, begun = {.length = 1, .pages = pages};
  PagedAttentionProblem decode = {.step = TwoKeys(),
                                  .layout = PageLayout::For(DType::kBFloat16, 1, kDim, kDim),
                                  .sequences = {&begun, 1}};
  AttentionProblem& step = decode.step;
  step.keys = 1;
  step.query_starts = step.key_starts = one;
  PagedAttentionKernel& kernel = device.paged_attention();
  if (!kernel.Check(decode).ok()) return absl::OkStatus();  // It has no such kernel.

  SW_ASSIGN_OR_RETURN(const std::vector<float> expected, UploadTwoKeys(runner, step));
  SW_ASSIGN_OR_RETURN(decode.pool, runner.Upload(std::vector(2 * kPageBytes, std::byte{0xFF})));
  PagedAttentionProblem append = decode;
  append.sequences = {&empty, 1};
  append.step.queries = 0;
  append.step.query_starts = none;
  SW_RETURN_IF_ERROR(runner.Run<PagedAttentionProblem>(kernel, {{&append}}));

  step.k.data = static_cast<const uint16_t*>(step.k.data) + kDim;
  step.v.data = static_cast<const uint16_t*>(step.v.data) + kDim;
  SW_RETURN_IF_ERROR(runner.Run<PagedAttentionProblem>(kernel, {{&decode}}));
  return Compare(runner, "paged attention", step.out.data, step.dtype, expected);
}

// The ids and the result stay in host memory, which proves that the device can reach it.
absl::Status CheckLookup(Device& device, BlockingRunner& runner) {
  const std::array<float, 6> rows = {1, 2, 30, 40, 500, 600};
  const std::array<int64_t, 2> ids = {2, 0};
  const std::array<int64_t, 2> offsets = {0, 2};
  const std::array<float, 2> expected = {501, 602};
  const LookupReport no_bad_ids;

  LookupFeature feature = {.table = {.row_count = 3, .dim = 2}};
  LookupProblem problem = {
      .features = {&feature, 1}, .batch = 1, .host_offsets = offsets, .id_count = 2};
  SW_ASSIGN_OR_RETURN(feature.table.rows, runner.Upload(std::as_bytes(std::span(rows))));
  SW_ASSIGN_OR_RETURN(problem.ids, runner.Share(std::as_bytes(std::span(ids))));
  SW_ASSIGN_OR_RETURN(problem.out, runner.Share(std::array<std::byte, sizeof expected>{}));
  SW_ASSIGN_OR_RETURN(void* shared_offsets, runner.Share(std::as_bytes(std::span(offsets))));
  SW_ASSIGN_OR_RETURN(void* report, runner.Share(std::as_bytes(std::span(&no_bad_ids, 1))));
  problem.offsets = static_cast<const int64_t*>(shared_offsets);
  problem.report = static_cast<LookupReport*>(report);
  if (!device.lookup().Check(problem).ok()) return absl::OkStatus();  // It has no such kernel.
  SW_RETURN_IF_ERROR(runner.Run<LookupProblem>(device.lookup(), {{&problem}}));
  return Compare(runner, "lookup", problem.out, problem.out_dtype, expected);
}

}  // namespace

absl::Status SelfCheck(Device& device) {
  SW_ASSIGN_OR_RETURN(BlockingRunner runner, BlockingRunner::Create(device));
  SW_RETURN_IF_ERROR(CheckAttention(device, runner));
  SW_RETURN_IF_ERROR(CheckPagedAttention(device, runner));
  return CheckLookup(device, runner);
}

}  // namespace sidewarp::kernels
