#include "kernels/cuda/mma/planner.h"

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <optional>
#include <utility>

#include "absl/log/check.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::kernels::mma {
namespace {

// With more rows, reading the keys again for each 16 costs more than a tall tile's idle warps.
constexpr int kMaxDecodeRows = 32;
// More new tokens than this would hold up the few blocks that append them.
constexpr int kMaxOwnAppend = 16;
// In a larger launch the fences would cost more than a FinishSignal saves.
constexpr int kMaxSignalItems = 256;

// These decide a result's bits, so they do not depend on the GPU.
constexpr int64_t kWantedBlocks = 256;
constexpr int kMinSplitKeys = 128;
constexpr int kMinTallSplitKeys = 512;
constexpr int kMaxSplitKeys = 4096;
// A shorter context is better off with as few splits as a cluster can have.
constexpr int kMaxClusterKeys = 16384;
constexpr int kPlainSplitKeys = 512;
constexpr int kPlainTallSplitKeys = 2048;
constexpr int kMaxSplits = 64;

constexpr int64_t DivideUp(int64_t count, int64_t by) { return (count + by - 1) / by; }

// What the splits of one item leave in the Scratch.
int64_t PartialFloats(const Segment& segment, const Tiling& tiling) {
  return int64_t{segment.splits.value} *
         std::min(segment.queries * segment.group.value, tiling.tile_rows()) *
         PartialRowFloats(segment.value_dim);
}

}  // namespace

size_t TilingFor(DType stored, int dim, int64_t rows) {
  const bool tall = rows > kMaxDecodeRows && stored != DType::kFloat32;
  const auto* found = std::ranges::find_if(kTilings, [&](const Tiling& tiling) {
    return tiling.stored == stored && tiling.dim >= dim && tiling.tall == tall;
  });
  CHECK(found != kTilings.end());
  return found - kTilings.begin();
}

void Planner::Begin(const PlanMemory& memory) {
  memory_ = memory;
  bytes_ = 0;
  runs_.clear();
  for (Queue* queue : {&appends_, &decodes_, &prompts_}) {
    queue->entries.clear();
    queue->ended = 0;
  }
}

template <class T>
uint32_t Planner::Write(std::span<const T> values) {
  const size_t at = (bytes_ + alignof(T) - 1) / alignof(T) * alignof(T);
  std::ranges::copy(values, reinterpret_cast<T*>(memory_.host + at));
  bytes_ = at + values.size_bytes();
  return static_cast<uint32_t>(at);
}

uint32_t Planner::AddPageNumbers(std::span<const uint32_t> numbers) { return Write(numbers); }

void Planner::Add(const Segment& segment, int32_t sequences) {
  const int32_t new_tokens = segment.keys - segment.stored_keys;
  const bool appends_first = new_tokens > (segment.queries > 0 ? kMaxOwnAppend : 0);
  if (appends_first) {
    appends_.kernel = kAppendKernel;
    appends_.entries.push_back(
        {segment, segment.kv_heads.value * DivideUp(new_tokens, kAppendTokens)});
    appends_.entries.back().segment.splits = Divisor::Of(1);
  }
  if (segment.queries == 0) return;

  const int32_t rows = segment.queries * segment.group.value;
  const size_t kernel =
      TilingFor(segment.stored_dtype, std::max(segment.head_dim, segment.value_dim), rows);
  const Tiling& tiling = kTilings[kernel];
  Queue& queue = tiling.tall ? prompts_ : decodes_;
  queue.kernel = kernel;
  Entry& entry = queue.entries.emplace_back(segment);
  if (appends_first) entry.segment.stored_keys = segment.keys;
  entry.segment.row_tiles = Divisor::Of(static_cast<int32_t>(DivideUp(rows, tiling.tile_rows())));
  entry.items = int64_t{sequences} * segment.kv_heads.value * entry.segment.row_tiles.value;
  const int32_t last_tile_query = std::max(rows - tiling.tile_rows(), 0) / segment.group.value;
  entry.keys = segment.Window(segment.queries - 1).end - segment.Window(last_tile_query).begin;
}

void Planner::EndProblem(int32_t first_kv_head, int32_t end_kv_head) {
  const Divisor kv_heads = Divisor::Of(end_kv_head - first_kv_head);
  std::optional<uint32_t> problem_at;
  for (Queue* queue : {&appends_, &decodes_, &prompts_}) {
    const std::span<Entry> entries = std::span(queue->entries).subspan(queue->ended);
    queue->ended = queue->entries.size();
    if (queue != &appends_) Split(entries, kTilings[queue->kernel]);
    for (Entry& entry : entries) {
      entry.items = entry.items / entry.segment.kv_heads.value * kv_heads.value;
      entry.segment.first_kv_head = first_kv_head;
      entry.segment.kv_heads = kv_heads;
      const ProblemFields& common = entry.segment;
      if (!problem_at) problem_at = Write(std::span(&common, 1));
      entry.segment.problem_at = *problem_at;
    }
  }
}

void Planner::Split(std::span<Entry> entries, const Tiling& tiling) {
  int64_t all_keys = 0;
  for (const Entry& entry : entries) all_keys += entry.items * entry.keys;
  for (Entry& entry : entries) {
    const bool few_rows = entry.segment.row_tiles.value <= kMaxDecodeRows / kFragmentRows;
    int64_t splits = 1;
    if (entry.segment.pages.pool == nullptr) {
      // Any part of a plain problem's batch and heads must give the bits of the whole.
      if (few_rows) splits = entry.keys / (tiling.tall ? kPlainTallSplitKeys : kPlainSplitKeys);
    } else if (entry.keys > 0) {
      // A small problem is cut until it fills a large GPU once. A large decode is cut too, so that
      // the GPU does not end on a few long blocks.
      splits = entry.keys * kWantedBlocks / all_keys;
      if (few_rows && !tiling.tall) splits = std::max<int64_t>(splits, entry.keys / kMaxSplitKeys);
      splits = std::min(splits, tiling.tall ? entry.keys / kMinTallSplitKeys
                                            : DivideUp(entry.keys, kMinSplitKeys));
      if (entry.keys <= kMaxClusterKeys) splits = std::min<int64_t>(splits, kMaxClusterBlocks);
    }
    entry.segment.splits =
        Divisor::Of(static_cast<int32_t>(std::clamp<int64_t>(splits, 1, kMaxSplits)));
  }
}

void Planner::WriteRuns(Queue& queue) {
  bool open = false;  // Whether the last run can take another segment.
  for (Entry& entry : queue.entries) {
    Segment& segment = entry.segment;
    // What each of its items needs.
    const int64_t counters = segment.splits.value > 1 ? 1 : 0;
    const int64_t floats = counters > 0 ? PartialFloats(segment, kTilings[queue.kernel]) : 0;
    const auto room_in = [&](const Run& run) {
      if (counters == 0) return kMaxCount - run.blocks;
      return std::min({(kMaxCount - run.blocks) / segment.splits.value,
                       Scratch::kCounters - run.counters,
                       (Scratch::kPartialFloats - run.partial_floats) / floats});
    };
    const Run fresh = {.kernel = queue.kernel, .segments_at = static_cast<uint32_t>(bytes_)};
    if (!open || room_in(runs_.back()) < entry.items) runs_.push_back(fresh);
    segment.first_block = static_cast<int32_t>(runs_.back().blocks);
    segment.first_counter = static_cast<int32_t>(runs_.back().counters);
    segment.first_partial = static_cast<int32_t>(runs_.back().partial_floats);
    Write<SequenceFields>({static_cast<SequenceFields*>(&segment), 1});

    for (int64_t done = 0; done < entry.items;) {
      if (done > 0) runs_.push_back(fresh);
      Run& run = runs_.back();
      const int64_t items = std::min(entry.items - done, room_in(run));
      const int64_t blocks = items * segment.splits.value;
      const auto note = [&](auto& common, auto own, auto otherwise) {
        common = run.segments == 0 || common == own ? own : otherwise;
      };
      note(run.blocks_each, blocks, 0);
      note(run.splits, segment.splits.value, 0);
      note(run.problem_at, segment.problem_at, Arguments::kSeveral);
      ++run.segments;
      run.first_item = static_cast<int32_t>(done);
      run.items += items;
      run.blocks += blocks;
      run.counters += items * counters;
      run.partial_floats += items * floats;
      open = done == 0;
      done += items;
    }
  }
}

// Clusters change no bit. They pay where one block's latency is the launch's.
bool Planner::FitsClusters(const Run& run) const {
  return run.splits > 1 && run.splits <= backend_.max_cluster_blocks &&
         run.blocks <= kWantedBlocks && !kTilings[run.kernel].tall;
}

absl::Status Planner::Launch(Stream& stream) {
  bytes_ = Write<SequenceFields>({});  // Aligns it.
  for (Queue* queue : {&appends_, &decodes_, &prompts_}) WriteRuns(*queue);

  Upload upload;
  Arguments arguments;  // Most of it is never read, and clearing it would take time.
  arguments.scratch = backend_.scratch;
  arguments.plan = nullptr;
  size_t argument_bytes = offsetof(Arguments, inline_plan);
  if (bytes_ <= Arguments::kInlineBytes) {
    argument_bytes += bytes_;
    std::memcpy(arguments.inline_plan, memory_.host, bytes_);
  } else {
    upload = {memory_.device, memory_.host, bytes_};
    arguments.plan = memory_.device;
  }
  for (const Run& run : runs_) {
    arguments.problem_at = run.problem_at;
    arguments.segments_at = run.segments_at;
    arguments.segment_count = run.segments;
    arguments.blocks_each =
        run.blocks_each != 0 ? Divisor::Of(static_cast<int32_t>(run.blocks_each)) : Divisor{};
    arguments.first_item = run.first_item;
    arguments.clustered = FitsClusters(run);
    arguments.finish = {};
    if (memory_.finish != nullptr && &run == &runs_.back() && run.items <= kMaxSignalItems) {
      *memory_.finish = FinishState::kPromised;
      arguments.finish = {memory_.finish, &backend_.scratch->finished_blocks,
                          static_cast<uint64_t>(arguments.clustered ? run.blocks : run.items)};
    }
    const Grid grid = {.kernel = run.kernel,
                       .blocks = static_cast<int>(run.blocks),
                       .cluster_blocks = arguments.clustered ? run.splits : 1,
                       .argument_bytes = argument_bytes};
    SW_RETURN_IF_ERROR(backend_.launch(std::exchange(upload, {}), grid, arguments, stream));
  }
  return absl::OkStatus();
}

absl::Status Planner::LaunchAndStartOver(Stream& stream) {
  const PlanMemory memory = memory_;
  memory_.finish = nullptr;
  SW_RETURN_IF_ERROR(Launch(stream));
  Begin(memory);
  return stream.Synchronize();
}

}  // namespace sidewarp::kernels::mma
