// A block's share of a launch, and how it finds it in the plan.
#ifndef SIDEWARP_KERNELS_WAVE_LOOKUP_TILE_H_
#define SIDEWARP_KERNELS_WAVE_LOOKUP_TILE_H_

#include "kernels/wave/lookup/plan.h"
#include "kernels/wave/primitives.h"
#include "kernels/wave/search.h"

namespace sidewarp::kernels::wave::lookup {

// It lives in shared memory, which leaves the registers to the rows.
struct Tile {
  ProblemPlan problem;
  FeaturePlan feature;
  int problem_index;
  int bag_count;
  int first_column;  // The slice, within a row.
  int column_count;
  int64_t out_start;                 // The element of the output where the first bag's slice goes.
  int64_t bounds[kMaxTileBags + 1];  // Bag i has the ids from bounds[i] to bounds[i + 1].
};

// One whole wave calls this.
SW_WAVE_FN void FindTile(const Arguments& arguments, Tile& tile) {
  const std::byte* plan = arguments.plan != nullptr ? arguments.plan : arguments.inline_plan;
  int block = BlockIndex();

  const auto* problems = reinterpret_cast<const ProblemPlan*>(plan);
  const int problem_index = FindOwner(problems, arguments.problem_count, block);
  const ProblemPlan problem = problems[problem_index];
  block -= problem.first_block;

  const auto* features = reinterpret_cast<const FeaturePlan*>(plan + problem.features_at);
  const int feature_index = FindOwner(features, problem.feature_count, block);
  const FeaturePlan feature = features[feature_index];
  block -= feature.first_block;

  const int slice_columns = feature.lanes * PieceColumns(feature.format);
  int first_column = 0;
  if (feature.dim > slice_columns) {
    const int slices = (feature.dim - 1) / slice_columns + 1;
    first_column = block % slices * slice_columns;
    block /= slices;
  }
  const int64_t first_bag = int64_t{block} * feature.tile_bags;
  const int64_t bags_left = problem.batch - first_bag;
  const int bag_count =
      bags_left < feature.tile_bags ? static_cast<int>(bags_left) : feature.tile_bags;

  const int64_t* offsets = problem.offsets_at != 0
                               ? reinterpret_cast<const int64_t*>(plan + problem.offsets_at)
                               : problem.offsets;
  offsets += feature_index * problem.batch + first_bag;
  // All loads start before the first is needed.
  constexpr int kLoads = kMaxTileBags / kWaveSize + 1;
  int64_t bounds[kLoads];
#pragma unroll
  for (int i = 0; i < kLoads; ++i) {
    const int bag = i * kWaveSize + LaneIndex();
    bounds[i] = bag <= bag_count ? offsets[bag] : 0;
  }

  if (LaneIndex() == 0) {
    const int columns_left = feature.dim - first_column;
    tile.problem = problem;
    if (problem.ids_at != 0) tile.problem.ids = plan + problem.ids_at;
    tile.feature = feature;
    tile.problem_index = problem_index;
    tile.bag_count = bag_count;
    tile.first_column = first_column;
    tile.column_count = columns_left < slice_columns ? columns_left : slice_columns;
    tile.out_start = first_bag * problem.out_width + feature.out_column + first_column;
  }
#pragma unroll
  for (int i = 0; i < kLoads; ++i) {
    const int bag = i * kWaveSize + LaneIndex();
    if (bag <= bag_count) tile.bounds[bag] = bounds[i];
  }
}

}  // namespace sidewarp::kernels::wave::lookup

#endif  // SIDEWARP_KERNELS_WAVE_LOOKUP_TILE_H_
