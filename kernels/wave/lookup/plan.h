// What the host tells a GPU about one launch of lookups.
//
// A block takes a tile: consecutive bags of one feature, and one slice of their columns. It deals
// the bags out to its waves, whose lanes form groups. A group pools one bag at a time, each of its
// lanes one piece of the slice.
#ifndef SIDEWARP_KERNELS_WAVE_LOOKUP_PLAN_H_
#define SIDEWARP_KERNELS_WAVE_LOOKUP_PLAN_H_

#include <cstddef>
#include <cstdint>

#include "kernels/lookup.h"

namespace sidewarp::kernels::wave::lookup {

inline constexpr int kThreads = 128;     // In a block.
inline constexpr int kMaxLanes = 32;     // In a group.
inline constexpr int kMaxDim = 1 << 26;  // So that a row's bits can be counted in 32.
inline constexpr int kMaxWaveBags = 32;
inline constexpr int kWindowIds = 192;    // A wave holds this many checked ids at a time.
inline constexpr int kMaxShortBag = 128;  // A longer bag is shared among the block's waves.
inline constexpr int kSingles = 4;        // How many bags of one row a group works on at once.

// How a table's rows are read. rows.h has the device code of each.
enum class ReaderKind : uint8_t {
  // Rows of whole pieces, which a lane reads with one load or a few.
  kFloat32,
  kFloat16,
  kBFloat16,
  kFloat8,
  kInt8,  // With a float32 scale. The next three have a float16 one.
  kHalfInt8,
  kInt4,
  kInt2,
  // Any other rows, read an element at a time.
  kOddFloat32,
  kOddFloat16,
  kOddBFloat16,
  kOddFloat8,
  kOddCodes,
};

// A kernel for every reader and pooling is so long that a small launch waits two microseconds for
// its instructions. So there is also one for each reader of whole pieces, without max pooling.
// Variant i is for ReaderKind i, and the last is for anything.
inline constexpr int kGeneralVariant = static_cast<int>(ReaderKind::kOddFloat32);

inline constexpr int kMaxPieceColumns = 8;

constexpr int PieceColumns(ReaderKind reader) {
  return reader == ReaderKind::kFloat32 || reader >= ReaderKind::kOddFloat32 ? 4 : 8;
}

// It is kept small, so that a small launch's plan and ids fit in its argument.
struct FeaturePlan {
  // For dividing a lane's index by `lanes`.
  static constexpr int kReciprocalBits = 12;

  const std::byte* rows;
  int64_t row_count;
  int64_t out_start;    // The feature's first element in the output.
  int32_t first_block;  // Counted from the problem's.
  int32_t first_bag;
  int32_t results;  // The batch or, without pooling, the feature's ids.
  int32_t dim;
  // Roughly where the bags' ids are, for asking for them while the offsets load. Without pooling it
  // is exact.
  uint32_t first_id;
  uint8_t mean_length;  // 0 for long bags.
  uint8_t tile_bags;    // Of a shared feature, the samples that a tile writes.
  uint8_t lanes;        // A row of more pieces than this has several slices.
  uint8_t wave_groups;
  uint16_t lanes_reciprocal;
  uint8_t element_bits;
  uint8_t scale_bytes;
  ReaderKind reader;
  Pooling pooling;
  uint8_t codes_at;
  bool shared : 1;    // With pooling only.
  bool indirect : 1;  // Whether its Indirection is in use.

  constexpr uint32_t element_bytes() const {
    return (static_cast<uint32_t>(dim) * element_bits + 7) / 8;
  }
  constexpr uint32_t row_bytes() const { return element_bytes() + scale_bytes; }
};
static_assert(sizeof(FeaturePlan) == 56);

// What stands between an id and its row. If any of a problem's features is indirect, its
// FeaturePlans are followed by one of these for each.
struct Indirection {
  KeyMapView keys;
  RowCacheView cache;
};

// Members that end in _at count bytes from the start of the plan.
struct ProblemPlan {
  int32_t first_block;
  int32_t feature_count;
  uint32_t features_at;  // Problems may share their FeaturePlans.
  uint32_t offsets_at;   // A copy of `offsets` that is nearer to the GPU, or 0.
  uint32_t ids_at;       // Likewise of `ids`.
  bool has_padding;
  bool exact_lengths;  // Whether its features' first_id and mean_length are exact.
  bool ids_are_near;   // Not in host memory, where a second read would cost as much as the first.
  bool prefetch_rows;  // Whether to ask for a row as soon as its id is known.
  DType id_dtype;
  DType out_dtype;
  const int64_t* offsets;
  const void* ids;
  int64_t id_count;
  const float* weights;
  int64_t padding_id;
  std::byte* out;
  int64_t out_width;  // 0 without pooling, where results are their feature's dim apart.
  LookupReport* report;
};

// What a problem's blocks have found, on its way to its report.
struct Tally {
  LookupReport found;
  uint64_t waiting_blocks = 0;
};

inline constexpr size_t kMaxProblems =
    PlanMemory::kProblemBytes / (sizeof(ProblemPlan) + sizeof(FeaturePlan));

// The device memory that launches share. Each leaves it with these defaults.
struct Counters {
  uint64_t finished_blocks = 0;
  uint64_t upkeep_tickets = 0;
  Tally tallies[kMaxProblems];
};

// The kernel's argument. A plan is its ProblemPlans, followed by all that they refer to. A small
// one travels in the argument itself, so that nothing has to be copied before the launch.
struct Arguments {
  static constexpr size_t kInlineBytes = 4040;

  const std::byte* plan;  // In device memory, or null for inline_plan.
  Tally* tallies;         // One for each problem.
  FinishSignal finish;
  int32_t problem_count;
  // Not 0 if the plan is inline, and of one problem whose features all have so many blocks. They
  // then need not search for their own.
  uint32_t feature_blocks;
  int32_t plan_bytes;
  alignas(ProblemPlan) std::byte inline_plan[kInlineBytes];
};
static_assert(sizeof(Arguments) <= 4096, "the most that every vendor can pass");

// What is done for caches before a lookup, in a launch each. A wave does it in turns.
enum class Chore : uint8_t {
  kSweep,   // A turn is a set.
  kInvite,  // An id for each lane.
  kFetch,   // kTurnGuests places.
};

inline constexpr int kTurnGuests = 8;

// A chore's work on one cache.
struct UpkeepPlan {
  const std::byte* rows;
  int64_t row_bytes;
  int64_t row_count;
  RowCacheView cache;
  int64_t first_set;  // To sweep. The first follows the last.
  KeyMapView keys;
  const void* ids;  // To invite.
  int64_t id_count;
  DType id_dtype;
  int32_t first_block;  // Its first turn.
};

struct UpkeepArguments {
  static constexpr int kMaxPlans = 30;

  Chore chore;
  int32_t plan_count;
  int32_t turns;
  int32_t waves;      // If they are fewer than the turns, they draw the rest in order.
  uint64_t* tickets;  // For that.
  UpkeepPlan plans[kMaxPlans];
};
static_assert(sizeof(UpkeepArguments) <= sizeof(Arguments));

}  // namespace sidewarp::kernels::wave::lookup

#endif  // SIDEWARP_KERNELS_WAVE_LOOKUP_PLAN_H_
