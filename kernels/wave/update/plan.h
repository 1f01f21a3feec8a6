// What the host tells the kernels of an update. kernels/update_layout.h explains terms.
//
// Each table's terms are sorted by row, which brings those of a row together as a *run*. A skipped
// id counts as the row after the table's last. The host never learns how many runs there are.
#ifndef SIDEWARP_KERNELS_WAVE_UPDATE_PLAN_H_
#define SIDEWARP_KERNELS_WAVE_UPDATE_PLAN_H_

#include <cstddef>
#include <cstdint>

#include "kernels/update.h"
#include "kernels/update_math.h"

namespace sidewarp::kernels::wave::update {

// In the order of their launches. The three of the sort are launched for each of its passes.
enum class Stage : uint8_t {
  kListTerms,
  kDivideMeans,
  kCountDigits,
  kSumCounts,
  kMoveTerms,
  kShortHalfRuns,  // For the tables that are all_halves(), which need the fewest registers.
  kShortRuns,      // For the others.
  kLongRuns,
  kReport,
};

inline constexpr int kDigitBits = 8;
inline constexpr int kDigits = 1 << kDigitBits;
inline constexpr int kSortThreads = kDigits;  // A thread keeps the books of one digit.
inline constexpr int kTileTerms = 16 * kSortThreads;
inline constexpr int kSumBlocks = 8;  // For each table, in kSumCounts.

inline constexpr int kThreads = 128;  // Of the other stages' blocks.

constexpr int ThreadsOf(Stage stage) {
  return stage >= Stage::kCountDigits && stage <= Stage::kMoveTerms ? kSortThreads : kThreads;
}

inline constexpr int kListedTerms = 4 * kThreads;  // By a block of kListTerms.
inline constexpr int kPieceColumns = 8;            // What a lane has of a row at a time.

// So many pieces of a short run's row are a lane's. Much of a row's work is done by all its lanes.
inline constexpr int kShortRunPieces = 2;

// The chunks of a run are equally long, so none of several has fewer terms than this. That gives
// each a partial sum of its own, found from its first term.
inline constexpr int kFewestChunkTerms = kChunkTerms / 2;

struct alignas(8) Term {
  uint32_t grad;  // The gradient's first element.
  float scale;
};

// What is sorted. If the terms are scaled, `source` is a term's number, and otherwise its `grad`.
struct alignas(8) RowTerm {
  uint32_t row;
  uint32_t source;
};

struct DigitCounts {
  uint32_t of[kDigits];
};

// What the sort stage tells the step, beside the terms.
struct Findings {
  LookupReport report;
  bool scaled = false;  // If not, all scales are 1 and no Term is written.
};

// Of a run that a whole wave works on.
struct alignas(16) Chunk {
  int table;
  int run_begin;
  int run_terms;
  int index;  // Within its run.
};

constexpr int ChunksOf(int run_terms) { return (run_terms + kChunkTerms - 1) / kChunkTerms; }
constexpr int64_t WholePieces(int64_t dim) {
  return (dim + kPieceColumns - 1) / kPieceColumns * kPieceColumns;
}

// How elements lie in memory.
struct Form {
  DType dtype;
  // 8, 4 or 1: the most that divides the rows' length and the place of each one's first element.
  int8_t granule;

  constexpr bool whole() const { return granule == kPieceColumns; }
  constexpr bool packed() const { return granule > 1 && dtype != DType::kFloat32; }
};

struct FeaturePlan {
  KeyMapView keys;
  int64_t row_count;
  int64_t first_bag;
  int64_t first_id;
  uint32_t last_bag;  // Counted from the first.
  float bags_per_id;
  int id_count;
  int first_term;
  int term_count;
  uint32_t first_grad;
  uint32_t grad_stride;
  int first_block;  // Of kListTerms and kDivideMeans.
  int buffer;       // The one that its table's sort starts from.
  Pooling pooling;
  bool shared;
};

// One for each table.
struct SortPlan {
  int first_term;
  int term_count;
  int first_block;  // Of kCountDigits and kMoveTerms, whose blocks have a tile each.
  int tiles;
  int passes;
};

struct TablePlan {
  std::byte* rows;
  float* moments;  // Null for SGD.
  RowCacheView cache;
  StagedRows staged;  // Its count is null if the table itself is written.
  uint64_t staged_count;
  float* partial_sums;  // [term_count / kFewestChunkTerms, WholePieces(dim)]
  uint32_t row_count;
  int first_term;
  int term_count;
  int first_block;  // Of both stages of short runs, whose blocks have kThreads terms.
  int dim;
  int lane_bits;  // 2 to this power lanes take a piece of a row each, perhaps in several turns.
  Form row_form;
  Form grad_form;

  constexpr int64_t row_bytes() const { return dim * static_cast<int64_t>(SizeOf(row_form.dtype)); }
  constexpr bool whole() const { return row_form.whole() && grad_form.whole(); }
  constexpr bool all_halves() const { return whole() && row_form.packed() && grad_form.packed(); }
  // Too wide for the kernel of short runs.
  constexpr bool wide() const { return dim > kShortRunPieces * kPieceColumns << lane_bits; }
  constexpr int short_lane_bits() const {
    static_assert(kShortRunPieces == 2);
    return lane_bits == 0 || dim > kPieceColumns << lane_bits ? lane_bits : lane_bits - 1;
  }
};

// The kernels add to these, which come with the plan.
struct Counters {
  Findings findings;
  uint64_t chunk_count = 0;
};

struct Arguments {
  const FeaturePlan* features;
  const SortPlan* sorts;
  TablePlan* tables;
  Counters* counters;
  int feature_count;
  int table_count;

  const int64_t* offsets;
  const void* ids;
  const float* weights;
  int64_t padding_id;
  bool has_padding;
  bool wide_ids;
  bool skip_bad_ids;
  LookupReport* report;

  // The first is in the problem's `sorted`, and the second in its `scratch`. A pass of the sort
  // reads the one numbered passes_left % 2 and writes the other, so the first gets the result.
  RowTerm* buffers[2];
  int passes_left;
  int tile_count;

  // In its `sorted`.
  Findings* kept_findings;
  Term* terms;
  const Findings* findings;  // The counters' if this launch sorts, and otherwise the kept ones.

  // In its `scratch`: these for the sort,
  DigitCounts* tile_counts;
  DigitCounts* table_counts;
  // and these, in the same place, for the step.
  Chunk* chunks;
  uint64_t* finished_chunks;  // For each run of several, found from its first term.

  const std::byte* grads;
  uint64_t seed;
  float learning_rate;
  float epsilon;
  int long_run_blocks;
};

}  // namespace sidewarp::kernels::wave::update

#endif  // SIDEWARP_KERNELS_WAVE_UPDATE_PLAN_H_
