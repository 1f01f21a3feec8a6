// A block's share of a launch, and how it finds it in the plan.
#ifndef SIDEWARP_KERNELS_WAVE_LOOKUP_TILE_H_
#define SIDEWARP_KERNELS_WAVE_LOOKUP_TILE_H_

#include "kernels/wave/lookup/plan.h"
#include "kernels/wave/primitives.h"
#include "kernels/wave/search.h"

namespace sidewarp::kernels::wave::lookup {

inline constexpr int kWaves = kThreads / kWaveSize;
static_assert(kThreads % kWaveSize == 0 && kMaxLanes <= kWaveSize && kMaxWaveBags <= kWaveSize);

// It lives in shared memory, which leaves the registers to the rows.
struct Tile {
  ProblemPlan problem;
  FeaturePlan feature;
  const Indirection* indirection;
  const int64_t* offsets;  // The feature's own.
  const void* ids;
  int problem_index;
  int first_result;
  int first_column;  // The slice, within a row.
  int column_count;
};

// `block` is counted from the feature's first.
SW_WAVE_FN void DescribeTile(const std::byte* plan, int problem_index, uint32_t features_at,
                             int feature_index, int block, Tile& tile) {
  const auto* const features = reinterpret_cast<const FeaturePlan*>(plan + features_at);
  const ProblemPlan problem = tile.problem =
      reinterpret_cast<const ProblemPlan*>(plan)[problem_index];
  const FeaturePlan feature = tile.feature = features[feature_index];
  const int slice_columns = kMaxLanes * PieceColumns(feature.reader);
  int first_column = 0;
  if (feature.dim > slice_columns) [[unlikely]] {
    const int slices = (feature.dim - 1) / slice_columns + 1;
    first_column = block % slices * slice_columns;
    block /= slices;
  }
  const int64_t* const offsets = problem.offsets_at != 0
                                     ? reinterpret_cast<const int64_t*>(plan + problem.offsets_at)
                                     : problem.offsets;

  tile.indirection =
      reinterpret_cast<const Indirection*>(features + problem.feature_count) + feature_index;
  tile.offsets = offsets + feature.first_bag;
  tile.ids = problem.ids_at != 0 ? plan + problem.ids_at : problem.ids;
  tile.problem_index = problem_index;
  tile.first_result = block * feature.tile_bags;
  tile.first_column = first_column;
  tile.column_count = Min(feature.dim - first_column, slice_columns);
}

// The whole block calls this. `tile` is ready after its next barrier.
SW_WAVE_FN void FindTile(const Arguments& arguments, Tile& tile) {
  if (const uint32_t each = arguments.feature_blocks; each != 0) {
    if (ThreadIndex() != 0) return;
    const auto block = static_cast<uint32_t>(BlockIndex());
    DescribeTile(arguments.inline_plan, 0, sizeof(ProblemPlan), static_cast<int>(block / each),
                 static_cast<int>(block % each), tile);
    return;
  }
  const std::byte* plan = arguments.plan != nullptr ? arguments.plan : arguments.inline_plan;
  if (ThreadIndex() >= kWaveSize) {
    // Each step of the search waits for the one before, so the idle waves fetch ahead of it.
    constexpr int kStep = 32;
    const int at = (ThreadIndex() - kWaveSize) * kStep;
    if (at < arguments.plan_bytes) Touch(plan + at);
    return;
  }
  const auto* problems = reinterpret_cast<const ProblemPlan*>(plan);
  const int problem_index = FindOwner(problems, arguments.problem_count, BlockIndex());
  const ProblemPlan& problem = problems[problem_index];
  const int block = BlockIndex() - problem.first_block;
  const auto* features = reinterpret_cast<const FeaturePlan*>(plan + problem.features_at);
  const int feature_index = FindOwner(features, problem.feature_count, block);
  if (LaneIndex() != 0) return;
  DescribeTile(plan, problem_index, problem.features_at, feature_index,
               block - features[feature_index].first_block, tile);
}

SW_WAVE_FN int ResultCount(const Tile& tile) {
  return Min<int>(tile.feature.results - tile.first_result, tile.feature.tile_bags);
}

// Several tiles may see the same ids, and one speaks for them all.
SW_WAVE_FN bool Reports(const Tile& tile) {
  return tile.first_column == 0 && !(tile.feature.shared && tile.first_result > 0);
}

SW_WAVE_FN int WaveIndex() { return ThreadIndex() / kWaveSize; }

// A lane's place in its wave.
struct Seat {
  // For the lanes that are left over at the end of a wave. It is beyond any bag.
  static constexpr int kNoGroup = kWaveSize;

  int group;
  int lane;
};

SW_WAVE_FN Seat FindSeat(const FeaturePlan& feature) {
  const int group = LaneIndex() * feature.lanes_reciprocal >> FeaturePlan::kReciprocalBits;
  return {.group = group < feature.wave_groups ? group : Seat::kNoGroup,
          .lane = LaneIndex() - group * feature.lanes};
}

}  // namespace sidewarp::kernels::wave::lookup

#endif  // SIDEWARP_KERNELS_WAVE_LOOKUP_TILE_H_
