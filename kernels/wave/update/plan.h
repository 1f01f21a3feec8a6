// What the host tells the kernels of an update. kernels/update_layout.h explains terms.
//
// Each term gets a key: its row, counted on from the rows of the tables before, or for a skipped id
// the one after its table's last. Sorting by key leaves each table's terms where they were, and
// brings those of a row together as a *run*. The host never learns how many runs there are.
#ifndef SIDEWARP_KERNELS_WAVE_UPDATE_PLAN_H_
#define SIDEWARP_KERNELS_WAVE_UPDATE_PLAN_H_

#include <cstddef>
#include <cstdint>

#include "kernels/update.h"
#include "kernels/update_math.h"

namespace sidewarp::kernels::wave::update {

// In the order of their launches. The sort comes after kDivideMeans.
enum class Stage : uint8_t { kListTerms, kDivideMeans, kShortRuns, kLongRuns, kReport };

inline constexpr int kThreads = 128;
inline constexpr int kListedTerms = 4 * kThreads;  // By a block of kListTerms.
inline constexpr int kPieceColumns = 8;            // What a lane has of a row at a time.

// The chunks of a run are equally long, so none of several has fewer terms than this. That gives
// each a partial sum of its own, found from its first term.
inline constexpr int kFewestChunkTerms = kChunkTerms / 2;

struct alignas(8) Term {
  uint32_t grad;  // The gradient's first element.
  float scale;
};

// What the sort stage tells the step, beside the terms.
struct Findings {
  LookupReport report;
  // If so, a sorted value is a term's number. If not, all scales are 1 and it is the term's `grad`.
  bool scaled = false;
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
  bool whole;  // All pieces are full, and aligned to 16 bytes.
};

struct FeaturePlan {
  KeyMapView keys;
  int64_t row_count;
  int64_t first_bag;
  int64_t bag_count;
  int64_t first_id;
  int id_count;
  int first_term;
  int term_count;
  uint32_t first_key;
  uint32_t first_grad;
  uint32_t grad_stride;
  int first_block;  // Of kListTerms and kDivideMeans.
  Pooling pooling;
  bool shared;
};

struct TablePlan {
  std::byte* rows;
  float* moments;  // Null for SGD.
  RowCacheView cache;
  StagedRows staged;  // Its count is null if the table itself is written.
  uint64_t staged_count;
  float* partial_sums;  // [term_count / kFewestChunkTerms, WholePieces(dim)]
  uint32_t first_key;
  uint32_t skipped_key;
  int first_term;
  int term_count;
  int first_block;  // Of kShortRuns, whose blocks have kThreads terms.
  int dim;
  int lane_bits;  // 2 to this power lanes share a row, which may take them several turns.
  Form row_form;
  Form grad_form;

  constexpr int64_t row_bytes() const { return dim * static_cast<int64_t>(SizeOf(row_form.dtype)); }
  constexpr bool wide() const { return dim > kPieceColumns << lane_bits; }
};

// The kernels add to these, which come with the plan.
struct Counters {
  Findings findings;
  uint64_t chunk_count = 0;
};

struct Arguments {
  const FeaturePlan* features;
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

  // In the problem's `sorted`.
  Findings* kept_findings;
  uint32_t* sorted_keys;
  uint32_t* sorted_values;
  Term* terms;
  const Findings* findings;  // The counters' if this launch sorts, and otherwise the kept ones.

  // In its `scratch`: these for the sort,
  uint32_t* keys;
  uint32_t* values;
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
