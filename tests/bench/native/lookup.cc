// Lookups for lookup_bench.py.
#include <cstdint>
#include <vector>

#include "tests/bench/native/harness.h"

namespace sidewarp::bench {

// Sums of float16 rows, one feature for each table. lookup_bench.py has the same fields.
struct LookupCall {
  const uint16_t* tables;  // [table_count, row_count, dim]
  int64_t table_count;
  int64_t row_count;
  int64_t dim;
  int64_t batch;
  const int64_t* offsets;
  const int64_t* host_offsets;
  const int32_t* ids;
  uint16_t* out;
  kernels::LookupReport* report;
};

extern "C" const char* sw_lookup(Harness* harness, const LookupCall* call) {
  std::vector<kernels::LookupFeature> features(call->table_count);
  for (int64_t i = 0; i < call->table_count; ++i) {
    features[i].table = {.rows = call->tables + i * call->row_count * call->dim,
                         .row_count = call->row_count,
                         .dim = static_cast<int32_t>(call->dim),
                         .format = RowFormat::kFloat16};
  }
  const std::span host_offsets(call->host_offsets, call->table_count * call->batch + 1);
  const kernels::LookupProblem problem = {.features = features,
                                          .batch = call->batch,
                                          .offsets = call->offsets,
                                          .host_offsets = host_offsets,
                                          .ids = call->ids,
                                          .id_dtype = DType::kInt32,
                                          .id_count = host_offsets.back(),
                                          .out = call->out,
                                          .out_dtype = DType::kFloat16,
                                          .report = call->report};
  return ErrorText(harness->Launch(harness->device().lookup(), std::span(&problem, 1)));
}

}  // namespace sidewarp::bench
