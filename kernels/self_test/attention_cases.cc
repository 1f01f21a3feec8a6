#include <array>
#include <cmath>
#include <memory>

#include "absl/strings/str_format.h"
#include "kernels/self_test/case.h"

namespace sidewarp::kernels::self_test {
namespace {

struct Shape {
  DType dtype;
  int64_t queries;
  int64_t keys;
  int32_t heads;
  int32_t kv_heads;
  int32_t dim;
  bool causal = false;
};

// Scores this spread give a few keys most of the weight. Averages of many would all be near 0, and
// agree whatever the kernel did.
constexpr float kSharpness = 8;

float ToleranceOf(DType dtype) {
  if (dtype == DType::kFloat8E4M3) return 0.15F;  // Weights may be rounded to that type too.
  return dtype == DType::kBFloat16 ? 2e-2F : dtype == DType::kFloat16 ? 3e-3F : 1e-4F;
}

// Adds the tensors to `made`, and returns what gives a copy's problem.
auto AddAttention(const Shape& shape, Case& made) {
  const auto strides = [&]<class Pointer>(int64_t heads, Pointer) {
    return HeadTensor<Pointer>{.token_stride = heads * shape.dim, .head_stride = shape.dim};
  };
  constexpr const void* kInput = nullptr;
  AttentionProblem problem = {.dtype = shape.dtype,
                              .batch = 1,
                              .queries = shape.queries,
                              .keys = shape.keys,
                              .heads = shape.heads,
                              .kv_heads = shape.kv_heads,
                              .head_dim = shape.dim,
                              .value_dim = shape.dim,
                              .q = strides(shape.heads, kInput),
                              .k = strides(shape.kv_heads, kInput),
                              .v = strides(shape.kv_heads, kInput),
                              .out = strides(shape.heads, static_cast<void*>(nullptr)),
                              .scale = kSharpness / std::sqrt(static_cast<float>(shape.dim))};
  if (shape.causal) problem.window_right = 0;
  const int64_t query_elements = shape.queries * problem.q.token_stride;
  const int64_t key_elements = shape.keys * problem.k.token_stride;
  const Place q = made.Add(made.RandomElements(query_elements, shape.dtype));
  const Place k = made.Add(made.RandomElements(key_elements, shape.dtype));
  const Place v = made.Add(made.RandomElements(key_elements, shape.dtype));
  const Place out = made.AddOutput(query_elements, problem.out_dtype(), ToleranceOf(shape.dtype));
  const Place lse = made.AddOutput(shape.queries * shape.heads, DType::kFloat32, 1e-2F);
  return [=](const Copy& copy) {
    AttentionProblem placed = problem;
    placed.q.data = copy.At(q);
    placed.k.data = copy.At(k);
    placed.v.data = copy.At(v);
    placed.out.data = copy.At(out);
    placed.lse = copy.At<float>(lse);
    return placed;
  };
}

Case Prefill(const Shape& shape) {
  const int64_t pairs = shape.heads * shape.queries * shape.keys / (shape.causal ? 2 : 1);
  Case made = {.name = absl::StrFormat("attention %s, %d tokens, dim %d%s", NameOf(shape.dtype),
                                       shape.keys, shape.dim, shape.causal ? ", causal" : ""),
               .work = 4e-12 * static_cast<double>(pairs * shape.dim),
               .unit = "TFLOP/s"};
  made.prepare = [problem_of = AddAttention(shape, made)](Device& device,
                                                          std::span<const Copy> copies) {
    std::vector<AttentionProblem> problems;
    for (const Copy& copy : copies) {
      AttentionProblem& problem = problems.emplace_back(problem_of(copy));
      problem.q.batch_stride = problem.out.batch_stride = problem.queries * problem.q.token_stride;
      problem.k.batch_stride = problem.v.batch_stride = problem.keys * problem.k.token_stride;
    }
    return LaunchOf(device.attention(), std::move(problems));
  };
  return made;
}

// A step of one token, after `length` in pages of `page_dtype`.
Case Decode(DType dtype, DType page_dtype, int64_t length) {
  const Shape shape = {dtype, /*queries=*/1, /*keys=*/1, /*heads=*/8, /*kv_heads=*/2, /*dim=*/128};
  const auto layout = PageLayout::For(page_dtype, shape.kv_heads, shape.dim, shape.dim);
  const int64_t bytes = length * shape.kv_heads * (layout.key_row_bytes + layout.value_row_bytes);
  Case made = {.name = absl::StrFormat("decode %s, %d cached tokens", NameOf(page_dtype), length),
               .work = 1e-9 * static_cast<double>(bytes),
               .unit = "GB/s"};

  struct Lists {
    std::array<int64_t, 2> starts = {0, 1};
    std::vector<uint32_t> pages;
    CachedSequence sequence;
  };
  const auto lists = std::make_shared<Lists>();
  const int64_t page_count = layout.PageIndex(length, shape.kv_heads - 1) + 1;
  for (int64_t page = page_count - 1; page >= 0; --page) lists->pages.push_back(page);
  lists->sequence = {.length = length, .pages = lists->pages};
  const auto page_elements = static_cast<int64_t>(kPageBytes / SizeOf(page_dtype));
  const Place pool = made.Add(made.RandomElements(page_count * page_elements, page_dtype));

  made.prepare = [=, step_of = AddAttention(shape, made)](Device& device,
                                                          std::span<const Copy> copies) {
    std::vector<PagedAttentionProblem> problems;
    for (const Copy& copy : copies) {
      problems.push_back({step_of(copy), layout, copy.At(pool), {&lists->sequence, 1}});
      problems.back().step.query_starts = problems.back().step.key_starts = lists->starts;
    }
    return LaunchOf(device.paged_attention(), std::move(problems));
  };
  return made;
}

}  // namespace

std::vector<Case> AttentionCases() {
  return {Prefill({DType::kBFloat16, 1024, 1024, 1, 1, 128}),
          Prefill({DType::kFloat16, 500, 500, 2, 1, 64, /*causal=*/true}),
          Prefill({DType::kFloat8E4M3, 256, 256, 1, 1, 256}),
          Prefill({DType::kFloat32, 200, 200, 2, 2, 40, /*causal=*/true}),
          Decode(DType::kBFloat16, DType::kBFloat16, 2000),
          Decode(DType::kFloat16, DType::kFloat8E4M3, 2000)};
}

}  // namespace sidewarp::kernels::self_test
