// One table-batched embedding lookup, as a kernel sees it.
#ifndef SIDEWARP_KERNELS_LOOKUP_H_
#define SIDEWARP_KERNELS_LOOKUP_H_

#include <cstdint>
#include <limits>
#include <optional>
#include <span>

#include "kernels/kernel.h"
#include "kernels/table.h"
#include "sidewarp/dtype.h"

namespace sidewarp::kernels {

// kNone is for all of a problem's features or for none of them.
enum class Pooling : uint8_t { kSum, kMean, kMax, kNone };

struct LookupFeature {
  TableView table;
  Pooling pooling = Pooling::kSum;
  bool shared = false;  // It has one bag, whose result every sample gets.

  constexpr int64_t BagCount(int64_t batch) const { return shared ? 1 : batch; }
  bool operator==(const LookupFeature&) const = default;
};

// The ids that are outside their tables.
struct BadIdReport {
  static constexpr uint64_t kNone = std::numeric_limits<uint64_t>::max();

  uint64_t first_position = kNone;  // The lowest index into ids.
  uint64_t count = 0;
};

// What a launch found among a problem's ids. The caller sets it to these defaults beforehand.
struct LookupReport {
  BadIdReport bad;
  uint64_t unknown_ids = 0;  // Those that a keyed table does not have. They are never bad.
  // The rows of tables with a cache that were read from it, and from host memory.
  uint64_t cache_hits = 0;
  uint64_t cache_misses = 0;
};

// Pointers are addresses that the device can use: its own memory or, for small requests, host
// memory that it reads and writes in place. Spans are host memory.
//
// An id is read once and that value is checked, for a client may rewrite it meanwhile. A bad or
// unknown one is reported and then treated as padding: left out, of the mean's divisor too. Rows
// are multiplied by their weights before pooling. A bag with no rows gives zeros. max passes NaN
// on. Without pooling, each id is like a bag of its own.
struct LookupProblem {
  std::span<const LookupFeature> features;
  int64_t batch = 0;

  // Each feature has BagCount(batch) bags, after those of the one before. The offsets, one more
  // than the bags, are trusted to rise from 0 to id_count. host_offsets has the same, for planning.
  const int64_t* offsets = nullptr;
  std::span<const int64_t> host_offsets;
  bool bags_alike = false;  // May be set if BagsAreAlike. A kernel then need not read `offsets`.

  const void* ids = nullptr;
  bool ids_in_host_memory = false;  // If so, they are ready when Launch is called.
  DType id_dtype = DType::kInt64;   // int32 or int64.
  int64_t id_count = 0;
  const float* weights = nullptr;  // One for each id, or null.
  std::optional<int64_t> padding_id;

  // Dense [batch, sum of the features' dims]. Without pooling, each id's row after the one before,
  // which is [id_count, dim] if the features have one dim.
  void* out = nullptr;
  DType out_dtype = DType::kFloat32;  // float32, float16 or bfloat16.
  LookupReport* report = nullptr;     // Always in host memory.
};

// Whether, within each feature, all bags have one length.
inline bool BagsAreAlike(const LookupProblem& problem) {
  const int64_t* offsets = problem.host_offsets.data();
  for (const LookupFeature& feature : problem.features) {
    const int64_t bags = feature.BagCount(problem.batch);
    for (int64_t bag = 1; bag < bags; ++bag) {
      if (offsets[bag + 1] - offsets[bag] != offsets[1] - offsets[0]) return false;
    }
    offsets += bags;
  }
  return true;
}

using LookupKernel = Kernel<LookupProblem>;

}  // namespace sidewarp::kernels

#endif  // SIDEWARP_KERNELS_LOOKUP_H_
