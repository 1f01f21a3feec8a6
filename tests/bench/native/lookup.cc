// Lookups for lookup_tables.py.
#include <cstdint>
#include <memory>
#include <vector>

#include "kernels/row_cache.h"
#include "tests/bench/native/harness.h"

namespace sidewarp::bench {

// Tables of one shape, each right after the one before. lookup_tables.py has the same fields.
struct TablesSpec {
  const std::byte* rows;
  int64_t table_count;
  int64_t row_count;
  int64_t dim;
  int64_t format;
  int64_t pin;  // Whether `rows` is host memory, to be pinned for the device.
};

// Sums of rows as float16, one feature for each table. Likewise.
struct LookupCall {
  int64_t batch;
  int64_t use_caches;
  int64_t bags_alike;  // The server finds that out while it checks the offsets.
  const int64_t* offsets;
  const int64_t* host_offsets;
  const int32_t* ids;
  uint16_t* out;
  kernels::LookupReport* report;
};

class Tables {
 public:
  absl::Status Open(kernels::Device& device, const TablesSpec& spec) {
    kernels::TableView table = {.row_count = spec.row_count,
                                .dim = static_cast<int32_t>(spec.dim),
                                .format = static_cast<RowFormat>(spec.format),
                                .in_host_memory = spec.pin != 0};
    const int64_t bytes = table.row_count * table.row_bytes();
    for (int64_t i = 0; i < spec.table_count; ++i) {
      table.rows = spec.rows + i * bytes;
      features_.push_back({table});
    }
    if (spec.pin != 0) {
      SW_ASSIGN_OR_RETURN(pinned_, device.RegisterHostMemory(const_cast<std::byte*>(spec.rows),
                                                             spec.table_count * bytes));
    }
    return absl::OkStatus();
  }

  absl::Status AddCaches(kernels::Device& device, int64_t cached_rows) {
    cached_features_ = features_;
    for (kernels::LookupFeature& feature : cached_features_) {
      SW_ASSIGN_OR_RETURN(caches_.emplace_back(),
                          kernels::RowCache::Create(device, feature.table, cached_rows));
      feature.table.cache = caches_.back().get();
    }
    return absl::OkStatus();
  }

  absl::Status Look(Harness& harness, const LookupCall& call) {
    const std::span host_offsets(call.host_offsets, features_.size() * call.batch + 1);
    const kernels::LookupProblem problem = {
        .features = call.use_caches != 0 ? cached_features_ : features_,
        .batch = call.batch,
        .offsets = call.offsets,
        .host_offsets = host_offsets,
        .bags_alike = call.bags_alike != 0,
        .ids = call.ids,
        .id_dtype = DType::kInt32,
        .id_count = host_offsets.back(),
        .out = call.out,
        .out_dtype = DType::kFloat16,
        .report = call.report};
    return harness.Launch(harness.device().lookup(), std::span(&problem, 1));
  }

 private:
  kernels::Allocation pinned_;
  std::vector<std::unique_ptr<kernels::RowCache>> caches_;
  std::vector<kernels::LookupFeature> features_;
  std::vector<kernels::LookupFeature> cached_features_;
};

extern "C" const char* sw_open_tables(Harness* harness, const TablesSpec* spec, Tables** tables) {
  auto opened = std::make_unique<Tables>();
  const absl::Status status = opened->Open(harness->device(), *spec);
  if (status.ok()) *tables = opened.release();
  return ErrorText(status);
}

extern "C" const char* sw_add_caches(Harness* harness, Tables* tables, int64_t cached_rows) {
  return ErrorText(tables->AddCaches(harness->device(), cached_rows));
}

extern "C" const char* sw_lookup(Harness* harness, Tables* tables, const LookupCall* call) {
  return ErrorText(tables->Look(*harness, *call));
}

extern "C" const char* sw_close_tables(Harness* harness, Tables* tables) {
  const std::unique_ptr<Tables> owned(tables);
  return ErrorText(harness->stream().Synchronize());
}

}  // namespace sidewarp::bench
