// One table-batched embedding lookup, as a kernel sees it.
#ifndef SIDEWARP_KERNELS_LOOKUP_H_
#define SIDEWARP_KERNELS_LOOKUP_H_

#include <cstdint>
#include <limits>
#include <optional>
#include <span>

#include "kernels/kernel.h"
#include "sidewarp/dtype.h"

namespace sidewarp::kernels {

enum class Pooling : uint8_t { kSum, kMean, kMax };

// Dense rows without padding, in device memory, the first at a multiple of 256 bytes.
struct TableView {
  const void* rows = nullptr;
  int64_t row_count = 0;          // May be 0.
  int32_t dim = 0;                // At least 1.
  DType dtype = DType::kFloat32;  // float32, float16 or bfloat16.

  bool operator==(const TableView&) const = default;
};

struct LookupFeature {
  TableView table;
  Pooling pooling = Pooling::kSum;
};

// What a launch found among a problem's ids. The caller sets it to these defaults beforehand.
struct BadIdReport {
  static constexpr uint64_t kNone = std::numeric_limits<uint64_t>::max();

  uint64_t first_position = kNone;  // The lowest index into ids.
  uint64_t count = 0;
};

// Pointers are addresses that the device can use: its own memory or, for small requests, host
// memory that it reads and writes in place. Spans are host memory.
//
// An id is read once and that value is checked, for a client may rewrite it meanwhile. One outside
// its table is reported and then treated as padding: left out, of the mean's divisor too. Rows are
// multiplied by their weights before pooling. A bag with no rows gives zeros. max passes NaN on.
struct LookupProblem {
  std::span<const LookupFeature> features;
  int64_t batch = 0;

  // Bag (f, b) is number f * batch + b. These features.size() * batch + 1 offsets are trusted to
  // rise from 0 to id_count. host_offsets has the same numbers, for planning.
  const int64_t* offsets = nullptr;
  std::span<const int64_t> host_offsets;

  const void* ids = nullptr;
  bool ids_in_host_memory = false;  // If so, they are ready when Launch is called.
  DType id_dtype = DType::kInt64;   // int32 or int64.
  int64_t id_count = 0;
  const float* weights = nullptr;  // One for each id, or null.
  std::optional<int64_t> padding_id;

  void* out = nullptr;                // Dense [batch, sum of the features' dims].
  DType out_dtype = DType::kFloat32;  // float32, float16 or bfloat16.
  BadIdReport* report = nullptr;      // Always in host memory.
};

using LookupKernel = Kernel<LookupProblem>;

}  // namespace sidewarp::kernels

#endif  // SIDEWARP_KERNELS_LOOKUP_H_
