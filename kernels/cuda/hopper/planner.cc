#include "kernels/cuda/hopper/planner.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <optional>
#include <utility>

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
  if (!problem.mask) return {};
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
  const int64_t kv_head_bytes = int64_t{segment.keys} * (problem.head_dim + problem.value_dim) *
                                static_cast<int64_t>(SizeOf(problem.dtype));
  const int64_t kv_heads = std::max<int64_t>(band_bytes / (kv_head_bytes + 1), 1);
  return static_cast<int32_t>(
      std::min<int64_t>(kv_heads * (problem.heads / problem.kv_heads), segment.all_heads));
}

// The query heads that are worked on: the first, and how many.
std::pair<int32_t, int32_t> HeadsOf(const Task& task) {
  const AttentionProblem& problem = task.problem;
  if (task.paged == nullptr) return {0, problem.heads};
  const int32_t group = problem.heads / problem.kv_heads;
  const int32_t first = task.paged->first_kv_head;
  return {first * group, (std::min(task.paged->end_kv_head, problem.kv_heads) - first) * group};
}

Segment SegmentOf(const Task& task, size_t sequence) {
  const AttentionProblem& problem = task.problem;
  const auto span_of = [&](std::span<const int64_t> starts, int64_t tokens) {
    const int64_t first = problem.packed() ? starts[sequence] : 0;
    const int64_t end = problem.packed() ? starts[sequence + 1] : tokens;
    return std::pair(static_cast<int32_t>(first), static_cast<int32_t>(end - first));
  };
  const auto [first_query, queries] = span_of(problem.query_starts, problem.queries);
  auto [first_key, keys] = span_of(problem.key_starts, problem.keys);
  if (task.paged != nullptr) {
    first_key = static_cast<int32_t>(task.paged->sequences[sequence].first_token);
    keys += static_cast<int32_t>(task.paged->sequences[sequence].length);
  }
  return {.q_offset = problem.q_offset.value_or(keys - queries),
          .first_query = first_query,
          .first_key = first_key,
          .queries = queries,
          .keys = keys,
          .all_heads =
              static_cast<int32_t>(HeadsOf(task).second * (problem.packed() ? 1 : problem.batch))};
}

size_t MaxSegments(const AttentionProblem& problem) { return problem.packed() ? problem.batch : 1; }

Paging PagingOf(const PagedAttentionProblem& problem) {
  std::optional<uint32_t> lowest;
  for (const CachedSequence& sequence : problem.sequences) {
    for (const uint32_t page : sequence.pages) lowest = std::min(page, lowest.value_or(page));
  }
  const PageLayout& layout = problem.layout;
  return {layout.page_tokens, layout.page_heads, layout.block_pages(), lowest.value_or(0)};
}

void DescribeRequest(const Task& task, Request& request) {
  const AttentionProblem& problem = task.problem;
  request.out_data = static_cast<std::byte*>(problem.out.data);
  request.out_batch_stride = problem.out.batch_stride * kOutputBytes;
  request.out_token_stride = problem.out.token_stride * kOutputBytes;
  request.out_head_stride = problem.out.head_stride * kOutputBytes;
  request.lse = problem.lse;
  request.alibi_slopes = problem.alibi_slopes.value_or(nullptr);
  request.sinks = problem.sinks.value_or(nullptr);
  request.mask = MaskOf(problem);
  request.window_left = problem.window_left.value_or(kUnbounded);
  request.window_right = problem.window_right.value_or(kUnbounded);
  request.scoring = ScoringOf(problem);
  request.paging = task.paged != nullptr ? PagingOf(*task.paged) : Paging{};
  request.value_scale = problem.value_scale;
  request.queries = static_cast<int32_t>(problem.queries);
  request.heads = problem.heads;
  request.first_head = HeadsOf(task).first;
  request.heads_per_kv_head = problem.heads / problem.kv_heads;
  request.value_dim = problem.value_dim;
  request.rounding = RoundingOf(problem.round_mode);
  request.packed = problem.packed();
}

// The longest items go first, so that the blocks finish together.
void NumberItems(std::span<Segment> segments, const Tiling& tiling) {
  std::ranges::sort(segments, std::greater(), &Segment::keys);
  int64_t items = 0;
  for (Segment& segment : segments) {
    items += int64_t{segment.all_heads} * CountTiles(segment.queries, tiling.tile_queries());
    segment.end_item = items;
  }
}

Work WorkOf(const Plan& plan, const Segment& segment, int64_t from_end, const Tiling& tiling) {
  return LocateWork(plan.requests[segment.request], segment, static_cast<uint32_t>(from_end),
                    tiling.tile_queries(), tiling.tile_keys);
}

}  // namespace

size_t TilingOf(const AttentionProblem& problem) {
  const auto fits = [&](const Tiling& tiling) {
    return std::cmp_equal(SizeOf(problem.dtype), tiling.element_bytes) &&
           problem.head_dim <= tiling.head_dim && problem.value_dim <= tiling.value_dim;
  };
  return std::ranges::find_if(kTilings, fits) - kTilings.begin();
}

size_t PlanBytesOf(const AttentionProblem& problem) {
  return sizeof(Request) + MaxSegments(problem) * sizeof(Segment);
}

size_t PlanBytesOf(const PagedAttentionProblem& problem) {
  size_t bytes = PlanBytesOf(problem.step);
  for (const CachedSequence& sequence : problem.sequences) bytes += sequence.pages.size_bytes();
  return bytes;
}

Plan WritePlan(std::span<const Task> tasks, size_t tiling, int64_t band_bytes, std::byte* memory) {
  auto* const requests = reinterpret_cast<Request*>(memory);
  auto* const segments = reinterpret_cast<Segment*>(requests + tasks.size());
  size_t room = 0;
  for (const Task& task : tasks) room += MaxSegments(task.problem);
  auto* const words = reinterpret_cast<uint32_t*>(memory);
  auto* end = reinterpret_cast<uint32_t*>(segments + room);

  size_t count = 0;
  for (size_t request = 0; request < tasks.size(); ++request) {
    const Task& task = tasks[request];
    DescribeRequest(task, requests[request]);
    for (size_t sequence = 0; sequence < MaxSegments(task.problem); ++sequence) {
      Segment segment = SegmentOf(task, sequence);
      if (segment.queries == 0) continue;
      segment.request = static_cast<int32_t>(request);
      segment.band_heads = BandHeads(task.problem, segment, band_bytes);
      if (task.paged != nullptr) {
        segment.page_list = static_cast<int32_t>(end - words);
        end = std::ranges::copy(task.paged->sequences[sequence].pages, end).out;
      }
      segments[count++] = segment;
    }
  }
  NumberItems({segments, count}, kTilings[tiling]);
  return {{requests, tasks.size()}, {segments, count}, (end - words) * sizeof(uint32_t)};
}

Deal DealItems(const Plan& plan, const Tiling& tiling, int blocks) {
  const int64_t items = plan.segments.back().end_item;
  const auto last_wave = static_cast<int32_t>(items % blocks);
  const auto cut = [&](int32_t most_items, int32_t groups) {
    const int32_t parts = CountTiles(tiling.consumers, groups);
    const int32_t count = std::min(most_items, (blocks - last_wave) / (parts - 1));
    return Deal{.draws = items + int64_t{count} * (parts - 1),
                .first_cut = items - last_wave,
                .cut_items = count,
                .parts = parts,
                .part_queries = groups * kGroupQueries};
  };
  const Segment& first_segment = plan.segments.front();
  const Work first = WorkOf(plan, first_segment, first_segment.end_item - 1, tiling);
  const Work last = WorkOf(plan, plan.segments.back(), 0, tiling);
  // Items of unequal length go longest first and not in waves. With more of them than blocks, the
  // short ones fill the gaps, and parts would only add work.
  if (last.key_tiles < first.key_tiles) return cut(items < blocks ? last_wave : 0, 1);
  // A wave of equal items ends sooner only if none of them stays larger than a part.
  for (int32_t groups = 1; groups < tiling.consumers; ++groups) {
    // Each head of the last band ends on its tile that lacks rows, which may be small enough.
    const int32_t small =
        last.queries <= groups * kGroupQueries ? plan.segments.back().band_heads : 0;
    const int32_t large = std::max(last_wave - small, 0);
    if (const Deal deal = cut(large, groups); deal.cut_items == large) return deal;
  }
  return cut(0, 1);
}

}  // namespace sidewarp::kernels::cuda::hopper
