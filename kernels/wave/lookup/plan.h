// What the host tells a GPU about one launch of lookups.
//
// A block takes a tile: consecutive bags of one feature, and one slice of their columns. Its
// threads form groups. A group pools one bag at a time, each of its lanes one piece of the slice.
#ifndef SIDEWARP_KERNELS_WAVE_LOOKUP_PLAN_H_
#define SIDEWARP_KERNELS_WAVE_LOOKUP_PLAN_H_

#include <cstddef>
#include <cstdint>

#include "kernels/lookup.h"

namespace sidewarp::kernels::wave::lookup {

inline constexpr int kThreads = 128;  // In a block.
inline constexpr int kMaxLanes = 32;  // In a group.
inline constexpr int kMaxTileBags = 120;
inline constexpr int kWindowIds = 512;   // A block holds this many checked ids at a time.
inline constexpr int kMaxShortBag = 64;  // A longer bag is shared among the block's groups.

// How a table's rows are stored and read. rows.h has the device code of each.
enum class RowFormat : uint8_t {
  // Rows of a multiple of 16 bytes, read 16 bytes at a time.
  kFloat32,
  kFloat16,
  kBFloat16,
  // Any other rows, read an element at a time.
  kOddFloat32,
  kOddFloat16,
  kOddBFloat16,
};

inline constexpr int kMaxPieceColumns = 8;

constexpr int PieceColumns(RowFormat format) {
  return format == RowFormat::kFloat16 || format == RowFormat::kBFloat16 ? 8 : 4;
}

struct FeaturePlan {
  const std::byte* rows;
  int64_t row_count;
  int64_t out_column;
  int32_t first_block;  // Counted from the problem's.
  int32_t dim;
  uint8_t tile_bags;
  uint8_t lanes;  // A row of more pieces than this has several slices.
  uint8_t groups;
  uint8_t element_bytes;
  RowFormat format;
  Pooling pooling;
  bool prefetch;  // Whether to ask for a row as soon as its id is known.
};
static_assert(kMaxTileBags <= UINT8_MAX && kThreads <= UINT8_MAX);

// Members that end in _at count bytes from the start of the plan.
struct ProblemPlan {
  int32_t first_block;
  int32_t feature_count;
  uint32_t features_at;  // Problems may share their FeaturePlans.
  uint32_t offsets_at;   // A copy of `offsets` that is nearer to the GPU, or 0.
  uint32_t ids_at;       // Likewise of `ids`.
  bool has_padding;
  DType id_dtype;
  DType out_dtype;
  const int64_t* offsets;
  int64_t batch;
  const void* ids;
  const float* weights;
  int64_t padding_id;
  std::byte* out;
  int64_t out_width;
  BadIdReport* report;
};

// A problem's bad ids on their way to its report.
struct Tally {
  BadIdReport found;
  uint64_t waiting_blocks = 0;
};

inline constexpr size_t kMaxProblems =
    PlanMemory::kProblemBytes / (sizeof(ProblemPlan) + sizeof(FeaturePlan));

// The device memory that launches share. Each leaves it with these defaults.
struct Counters {
  uint64_t finished_blocks = 0;
  Tally tallies[kMaxProblems];
};

// The kernel's argument. A plan is its ProblemPlans, followed by all that they refer to. A small
// one travels in the argument itself, so that nothing has to be copied before the launch.
struct Arguments {
  static constexpr size_t kInlineBytes = 4048;

  const std::byte* plan;  // In device memory, or null for inline_plan.
  Tally* tallies;         // One for each problem.
  FinishSignal finish;
  int32_t problem_count;
  alignas(ProblemPlan) std::byte inline_plan[kInlineBytes];
};
static_assert(sizeof(Arguments) <= 4096, "the most that every vendor can pass");

}  // namespace sidewarp::kernels::wave::lookup

#endif  // SIDEWARP_KERNELS_WAVE_LOOKUP_PLAN_H_
