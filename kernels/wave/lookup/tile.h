// A block's share of a launch, and how it finds it in the plan.
#ifndef SIDEWARP_KERNELS_WAVE_LOOKUP_TILE_H_
#define SIDEWARP_KERNELS_WAVE_LOOKUP_TILE_H_

#include "kernels/wave/lookup/plan.h"
#include "kernels/wave/lookup/rows.h"
#include "kernels/wave/primitives.h"
#include "kernels/wave/search.h"

namespace sidewarp::kernels::wave::lookup {

// Where a tile's results go, and how.
struct Outlet {
  enum Route : uint8_t {
    kNarrowOctet,  // The lane stores its piece, from registers.
    kOwnQuad,
    kQuads,  // The group's pieces are dealt out again, through shared memory.
    kElements,
  };

  std::byte* first;  // The slice of the tile's first result.
  int64_t pitch;
  Route route;
};

// What a block must know before it can load its ids. Every thread works it out for itself.
struct Share {
  const ProblemPlan* problem;
  const FeaturePlan* feature;
  const void* ids;
  const int64_t* offsets;  // Its first bag's, or null without pooling, where each id is a bag.
  int64_t first_result;
  int64_t guessed_begin;  // Its first id. Without pooling this is no guess.
  int guessed_count;      // The ids from there on that are worth loading.
  int problem_index;
  int feature_index;
  int slice;
  int bag_count;
  int copies;  // The consecutive samples that get each bag's result.
};

// It lives in shared memory, which leaves the registers to the rows.
struct Tile {
  ProblemPlan problem;
  FeaturePlan feature;
  const Indirection* indirection;
  int64_t guessed_begin;
  int guessed_count;
  int problem_index;
  int bag_count;
  int copies;
  int first_column;  // The slice, within a row.
  int column_count;
  bool reports;  // Several tiles may see the same ids, and one speaks for them all.
  int64_t row_bytes;
  CodeLayout codes;
  Outlet outlet;
  int64_t bounds[kMaxTileBags + 1];  // Bag i has the ids from bounds[i] to bounds[i + 1].
};

// Every wave of the block calls this.
SW_WAVE_FN Share FindShare(const Arguments& arguments) {
  const std::byte* plan = arguments.plan != nullptr ? arguments.plan : arguments.inline_plan;
#ifndef SW_NO_WARM
  // Each step of the search waits for the one before, so the plan's start is fetched all at once.
  constexpr int kStep = 32;
  if (const int at = ThreadIndex() * kStep; at < arguments.plan_bytes) Touch(plan + at);
#endif
  int block = BlockIndex();
  const auto* problems = reinterpret_cast<const ProblemPlan*>(plan);
  const int problem_index = FindOwner(problems, arguments.problem_count, block);
  const ProblemPlan& problem = problems[problem_index];
  block -= problem.first_block;

  const auto* features = reinterpret_cast<const FeaturePlan*>(plan + problem.features_at);
  const int feature_index = FindOwner(features, problem.feature_count, block);
  const FeaturePlan& feature = features[feature_index];
  block -= feature.first_block;

  int slice = 0;
  if (feature.lanes == kMaxLanes) {
    const int slices = (feature.dim - 1) / (kMaxLanes * PieceColumns(feature.reader)) + 1;
    slice = block % slices;
    block /= slices;
  }
  const int64_t* offsets = problem.offsets_at != 0
                               ? reinterpret_cast<const int64_t*>(plan + problem.offsets_at)
                               : problem.offsets;
  offsets += feature.first_bag;
  const bool pooled = feature.pooling != Pooling::kNone;
  int64_t first_id = feature.guessed_first_id;
  auto results = static_cast<int>(problem.batch);
  if (!pooled) {
    first_id = offsets[0];
    results = static_cast<int>(offsets[feature.shared ? 1 : results] - first_id);
  }
  const int first = block * feature.tile_bags;
  const int count = Min<int>(results - first, feature.tile_bags);
  const bool copied = pooled && feature.shared;
  const int first_bag = copied ? 0 : first;
  const int bag_count = copied ? 1 : count;
  const int64_t begin = first_id + int64_t{first_bag} * feature.guessed_length;
  const int guessed_count = Min(bag_count * feature.guessed_length, kWindowIds);
  return {.problem = &problem,
          .feature = &feature,
          .ids = problem.ids_at != 0 ? plan + problem.ids_at : problem.ids,
          .offsets = pooled ? offsets + first_bag : nullptr,
          .first_result = first,
          .guessed_begin = begin,
          .guessed_count = begin + guessed_count <= problem.id_count ? guessed_count : 0,
          .problem_index = problem_index,
          .feature_index = feature_index,
          .slice = slice,
          .bag_count = bag_count,
          .copies = copied ? count : 1};
}

// For results that start at element `start` of the output, `stride` elements apart.
SW_WAVE_FN Outlet FindOutlet(const ProblemPlan& problem, const FeaturePlan& feature, int64_t start,
                             int64_t stride, int columns) {
  const bool wide = problem.out_dtype == DType::kFloat32;
  const int size = wide ? 4 : 2;
  const int64_t alignment = start | stride | columns;
  Outlet::Route route = (alignment & 3) == 0 ? Outlet::kQuads : Outlet::kElements;
  if (PieceColumns(feature.reader) == 4) {
    if (route == Outlet::kQuads) route = Outlet::kOwnQuad;
  } else if (!wide && (alignment & 7) == 0) {
    route = Outlet::kNarrowOctet;
  }
  return {problem.out + start * size, stride * size, route};
}

// Fills in all but the bounds. One thread calls this.
SW_WAVE_FN void DescribeTile(const Share& share, Tile& tile) {
  const ProblemPlan problem = tile.problem = *share.problem;
  const FeaturePlan feature = tile.feature = *share.feature;
  const bool pooled = feature.pooling != Pooling::kNone;
  const int slice_columns = feature.lanes * PieceColumns(feature.reader);
  const int first_column = share.slice * slice_columns;
  const int column_count = Min(feature.dim - first_column, slice_columns);
  const FeaturePlan* const features_end =
      share.feature - share.feature_index + problem.feature_count;
  const int64_t stride = pooled ? problem.out_width : feature.dim;
  const int64_t out_start = feature.out_start + share.first_result * stride + first_column;

  tile.problem.ids = share.ids;
  tile.indirection = reinterpret_cast<const Indirection*>(features_end) + share.feature_index;
  tile.guessed_begin = share.guessed_begin;
  tile.guessed_count = share.guessed_count;
  tile.problem_index = share.problem_index;
  tile.bag_count = share.bag_count;
  tile.copies = share.copies;
  tile.first_column = first_column;
  tile.column_count = column_count;
  tile.reports = share.slice == 0 && !(pooled && feature.shared && share.first_result > 0);
  tile.row_bytes = feature.row_bytes();
  const auto code_bytes = static_cast<unsigned>(feature.row_bytes() - feature.scale_bytes);
  tile.codes = {.codes_at = feature.scale_first ? feature.scale_bytes : 0U,
                .scale_at = feature.scale_first ? 0 : code_bytes,
                .bits = feature.element_bits,
                .scale_bytes = feature.scale_bytes};
  tile.outlet = FindOutlet(problem, feature, out_start, stride, column_count);
}

}  // namespace sidewarp::kernels::wave::lookup

#endif  // SIDEWARP_KERNELS_WAVE_LOOKUP_TILE_H_
