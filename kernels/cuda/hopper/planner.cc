#include "kernels/cuda/hopper/planner.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "kernels/cuda/hopper/work.h"

namespace sidewarp::kernels::cuda::hopper {
namespace {

float Saturate(double value) {
  constexpr double kMax = std::numeric_limits<float>::max();
  return static_cast<float>(std::clamp(value, -kMax, kMax));
}

Scoring ScoringOf(const AttentionProblem& problem) {
  // The softmax divides by the unit, and multiplies -inf by it.
  constexpr float kMinUnit = 1e-30F;
  const bool biased = problem.softcap != 0 || problem.alibi_slopes || problem.mask;
  const float unit = biased || std::abs(problem.scale) < kMinUnit ? 1 : std::abs(problem.scale);
  const double divisor = problem.softcap != 0 ? problem.softcap : unit;
  const float factor = Saturate(problem.scale / divisor);
  return {.unit = unit,
          .log2_unit = Saturate(unit * std::numbers::log2e),
          .factor = factor,
          .softcap = problem.softcap,
          .adjusted = biased || factor != 1};
}

Mask MaskOf(const AttentionProblem& problem) {
  if (!problem.mask || problem.keys == 0) return {};
  const AttentionMask& mask = *problem.mask;
  const auto bytes = static_cast<int64_t>(SizeOf(mask.dtype));
  return {.data = static_cast<const std::byte*>(mask.data),
          .batch_stride = mask.batch_stride * bytes,
          .head_stride = mask.head_stride * bytes,
          .query_stride = mask.query_stride * bytes,
          .key_stride = static_cast<int32_t>(mask.key_stride * bytes),
          .dtype = mask.dtype};
}

int32_t RoundingOf(RoundMode mode) {
  if (mode == RoundMode::kNearestEven) return kRoundToEven;
  return mode == RoundMode::kNearestAway ? 0x8000 : 0;
}

// A head's tiles may differ in length. Many heads are taken together so that a launch ends on
// short tiles, but no more than the L2 cache can hold the keys and values of.
int32_t BandHeads(const AttentionProblem& problem, const Segment& segment, int64_t band_bytes) {
  const int64_t kv_head_bytes =
      int64_t{segment.keys} * (problem.head_dim + problem.value_dim) * kElementBytes;
  const int64_t kv_heads = std::max<int64_t>(band_bytes / (kv_head_bytes + 1), 1);
  return static_cast<int32_t>(
      std::min<int64_t>(kv_heads * (problem.heads / problem.kv_heads), segment.all_heads));
}

Segment SegmentOf(const AttentionProblem& problem, size_t sequence) {
  const auto span_of = [&](std::span<const int64_t> starts, int64_t tokens) {
    const int64_t first = problem.packed() ? starts[sequence] : 0;
    const int64_t end = problem.packed() ? starts[sequence + 1] : tokens;
    return std::pair(static_cast<int32_t>(first), static_cast<int32_t>(end - first));
  };
  const auto [first_query, queries] = span_of(problem.query_starts, problem.queries);
  const auto [first_key, keys] = span_of(problem.key_starts, problem.keys);
  return {
      .q_offset = problem.q_offset.value_or(keys - queries),
      .first_query = first_query,
      .first_key = first_key,
      .queries = queries,
      .keys = keys,
      .all_heads = static_cast<int32_t>(problem.heads * (problem.packed() ? 1 : problem.batch))};
}

size_t MaxSegments(const AttentionProblem& problem) { return problem.packed() ? problem.batch : 1; }

}  // namespace

size_t TilingOf(const AttentionProblem& problem) {
  const auto fits = [&](const Tiling& tiling) {
    return problem.head_dim <= tiling.head_dim && problem.value_dim <= tiling.value_dim;
  };
  return std::ranges::find_if(kTilings, fits) - kTilings.begin();
}

size_t PlanBytesOf(const AttentionProblem& problem) {
  return sizeof(Request) + MaxSegments(problem) * sizeof(Segment);
}

void DescribeRequest(const AttentionProblem& problem, Request& request) {
  request.out_data = static_cast<std::byte*>(problem.out.data);
  request.out_batch_stride = problem.out.batch_stride * kElementBytes;
  request.out_token_stride = problem.out.token_stride * kElementBytes;
  request.out_head_stride = problem.out.head_stride * kElementBytes;
  request.lse = problem.lse;
  request.alibi_slopes = problem.alibi_slopes.value_or(nullptr);
  request.sinks = problem.sinks.value_or(nullptr);
  request.mask = MaskOf(problem);
  request.window_left = problem.window_left.value_or(kUnbounded);
  request.window_right = problem.window_right.value_or(kUnbounded);
  request.scoring = ScoringOf(problem);
  request.queries = static_cast<int32_t>(problem.queries);
  request.heads = problem.heads;
  request.heads_per_kv_head = problem.heads / problem.kv_heads;
  request.value_dim = problem.value_dim;
  request.rounding = RoundingOf(problem.round_mode);
  request.packed = problem.packed();
}

std::span<Segment> PlanSegments(std::span<const AttentionProblem* const> problems,
                                const Tiling& tiling, int64_t band_bytes, Segment* segments) {
  size_t count = 0;
  for (size_t request = 0; request < problems.size(); ++request) {
    const AttentionProblem& problem = *problems[request];
    for (size_t sequence = 0; sequence < MaxSegments(problem); ++sequence) {
      Segment segment = SegmentOf(problem, sequence);
      if (segment.queries == 0) continue;
      segment.request = static_cast<int32_t>(request);
      segment.band_heads = BandHeads(problem, segment, band_bytes);
      segments[count++] = segment;
    }
  }
  // The longest items go first, so that the blocks finish together.
  const std::span<Segment> planned(segments, count);
  std::ranges::sort(planned, std::greater(), &Segment::keys);
  int64_t items = 0;
  for (Segment& segment : planned) {
    items += int64_t{segment.all_heads} * CountTiles(segment.queries, tiling.tile_queries());
    segment.end_item = items;
  }
  return planned;
}

}  // namespace sidewarp::kernels::cuda::hopper
