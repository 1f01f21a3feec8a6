// Updates for update_bench.py.
#include <cstdint>
#include <vector>

#include "tests/bench/native/harness.h"

namespace sidewarp::bench {

// An Adagrad step for sums of float16 rows, one feature for each table. update_bench.py has the
// same fields.
struct UpdateCall {
  uint16_t* tables;  // [table_count, row_count, dim]
  float* moments;    // [table_count, row_count]
  const int64_t* offsets;
  const int64_t* host_offsets;
  const int32_t* ids;  // Null to step with what an earlier call has sorted.
  const uint16_t* grads;
  kernels::LookupReport* report;
  std::byte* sorted;  // Null to launch nothing, and only set the two sizes.
  std::byte* scratch;
  int64_t table_count;
  int64_t row_count;
  int64_t dim;
  int64_t batch;
  uint64_t seed;
  kernels::UpdateMemory memory;
  float learning_rate;
  float epsilon;
};

extern "C" const char* sw_update(Harness* harness, UpdateCall* call) {
  std::vector<kernels::LookupFeature> features(call->table_count);
  std::vector<kernels::UpdateTarget> targets(call->table_count);
  for (int64_t i = 0; i < call->table_count; ++i) {
    features[i].table = {.rows = call->tables + i * call->row_count * call->dim,
                         .row_count = call->row_count,
                         .dim = static_cast<int32_t>(call->dim),
                         .format = RowFormat::kFloat16};
    targets[i].moments = call->moments + i * call->row_count;
  }
  const std::span host_offsets(call->host_offsets, call->table_count * call->batch + 1);
  const kernels::UpdateProblem problem = {.lookup = {.features = features,
                                                     .batch = call->batch,
                                                     .offsets = call->offsets,
                                                     .host_offsets = host_offsets,
                                                     .ids = call->ids,
                                                     .id_dtype = DType::kInt32,
                                                     .id_count = host_offsets.back(),
                                                     .report = call->report},
                                          .sort = call->ids != nullptr,
                                          .sorted = call->sorted,
                                          .scratch = call->scratch,
                                          .grads = call->grads,
                                          .grads_dtype = DType::kFloat16,
                                          .learning_rate = call->learning_rate,
                                          .epsilon = call->epsilon,
                                          .seed = call->seed,
                                          .targets = targets};
  kernels::UpdateKernel& kernel = harness->device().update();
  if (call->sorted != nullptr) return ErrorText(harness->Launch(kernel, std::span(&problem, 1)));
  call->memory = kernel.MemoryOf(problem);
  return nullptr;
}

}  // namespace sidewarp::bench
