#include "kernels/hip/attention/planner.h"

#include <algorithm>
#include <iterator>
#include <string_view>

#include "absl/log/check.h"
#include "kernels/hip/attention/variants.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::kernels::hip {
namespace {

// What a kernel's units are like.
struct Units {
  int threads;
  int in_block;
  int rows;
  int least_split_keys;  // With fewer, the partial results would cost too much beside them.
};
constexpr Units kBlockUnits = {kPingPongThreads, 1, kPingPongRows, 2048};
constexpr Units kWaveUnits = {kBlockThreads, kBlockThreads / 64, kWaveRows, 256};

struct Variant {
  std::string_view name;
  const Units* units;
  DType stored;
  DType operand;
  int dim;
};

#define SW_PROMPT(name, type, dim) {#name, &kBlockUnits, DType::type, DType::type, dim},
#define SW_GENERAL(name, stored, type, dim) {#name, &kWaveUnits, DType::stored, DType::type, dim},
// In the order of their launches.
constexpr Variant kVariants[] = {{"append_tokens", &kWaveUnits},
                                 SW_HIP_GENERAL_KERNELS(SW_GENERAL)
                                     SW_HIP_PROMPT_KERNELS(SW_PROMPT)};
constexpr size_t kAppend = 0;
#undef SW_PROMPT
#undef SW_GENERAL

// A KV head's blocks share a chiplet, which runs about this many at a time.
constexpr int kRoundBlocks = 32;
static_assert(kRoundBlocks * kWaveUnits.in_block * kWaveUnits.rows == kLeastRowsOfTwoSegments);
constexpr int kMaxSplits = 64;
// A grid has fewer than 2^32 threads.
constexpr int64_t kMaxLaunchUnits = 1 << 22;

constexpr int64_t DivideUp(int64_t count, int64_t by) { return (count + by - 1) / by; }

// The ping-pong kernel scales after it has taken the maximum, and copies keys by aligned words.
bool SuitsPingPong(const Request& request, const Segment& segment) {
  const auto is_near = [](const Strided& tensor) {
    return tensor.token_stride >= 0 && tensor.token_stride < kNearStride;
  };
  const auto in_words = [](const Strided& tensor) {
    return (tensor.sequence_stride | tensor.token_stride | tensor.head_stride) % 4 == 0;
  };
  return segment.rows > kMaxDecodeRows && segment.scale > 0 && segment.scale < 0x1p64F &&
         request.softcap == 0 && request.alibi_slopes == nullptr && request.mask.data == nullptr &&
         in_words(request.q) &&
         (request.pool != nullptr ||
          (in_words(request.k) && is_near(request.k) && is_near(request.v)));
}

size_t KernelFor(const Request& request, const Segment& segment) {
  const DType stored = request.pool != nullptr ? request.layout.dtype : request.dtype;
  const auto find = [&](const Units& units, auto takes_dims) -> size_t {
    return std::ranges::find_if(kVariants,
                                [&](const Variant& variant) {
                                  return variant.units == &units && variant.stored == stored &&
                                         variant.operand == request.out_dtype &&
                                         takes_dims(variant.dim);
                                }) -
           kVariants;
  };
  size_t found = find(kBlockUnits, [&](int dim) {
    return request.head_dim == dim && request.value_dim == dim && SuitsPingPong(request, segment);
  });
  if (found == std::size(kVariants)) {
    found = find(kWaveUnits,
                 [&](int dim) { return std::max(request.head_dim, request.value_dim) <= dim; });
  }
  CHECK_LT(found, std::size(kVariants));
  return found;
}

}  // namespace

Planner::Planner(Launcher& launcher, std::span<std::byte> scratch)
    : launcher_(launcher), scratch_(scratch), queues_(std::size(kVariants)) {}

void Planner::Begin(const PlanMemory& memory) {
  memory_ = memory;
  bytes_ = 0;
  for (Queue& queue : queues_) queue.entries.clear();
}

void Planner::Attend(const Request& request, Segment segment) {
  if (segment.rows == 0) return;
  const size_t kernel = KernelFor(request, segment);
  const Units& units = *kVariants[kernel].units;
  segment.tile_rows = static_cast<int16_t>(units.rows);
  segment.splits = 1;

  // If a head's last round is at most a quarter full, its tiles split their keys to fill it.
  const int round = kRoundBlocks * units.in_block;
  const auto tiles = static_cast<int>(DivideUp(segment.rows, units.rows));
  const int last_tiles = tiles % round;
  if (last_tiles != 0 && last_tiles <= round / 4) {
    Segment last = segment;
    last.first_row = (tiles - last_tiles) * units.rows;
    last.rows -= last.first_row;
    const KeyRange seen = segment.Window(request.group.Into(last.first_row));
    const int splits = std::min(
        {round / last_tiles, (seen.end - seen.begin) / units.least_split_keys, kMaxSplits});
    if (splits > 1) {
      last.splits = static_cast<int16_t>(splits);
      Add(kernel, request, last);
      segment.rows = last.first_row;
    }
  }
  Add(kernel, request, segment);
}

void Planner::Append(const Request& request, Segment segment) {
  segment.tile_rows = kWaveRows;
  segment.splits = 1;
  Add(kAppend, request, segment);
}

void Planner::Add(size_t kernel, const Request& request, const Segment& segment) {
  if (segment.rows == 0) return;
  queues_[kernel].entries.push_back(
      {.segment = segment,
       .items =
           DivideUp(segment.rows, segment.tile_rows) * segment.sequences * request.kv_heads.value,
       .item_floats =
           segment.splits > 1 ? segment.splits * PartialFloats(segment, request.value_dim) : 0});
}

void Planner::Write(Queue& queue) {
  // The split items come last. They are the shortest, and one range of units for the merge.
  std::ranges::stable_partition(queue.entries,
                                [](const Entry& entry) { return entry.item_floats == 0; });
  int64_t units = 0, floats = 0;
  for (Entry& entry : queue.entries) {
    entry.segment.first_unit = units;
    entry.segment.first_partial = floats;
    const Segment* uploaded = Put<Segment>({&entry.segment, 1});
    if (units == 0) queue.uploaded = uploaded;
    units += entry.items * entry.segment.splits;
    floats += entry.items * entry.item_floats;
  }
}

absl::Status Planner::LaunchQueue(size_t kernel, Stream& stream) {
  const Variant& variant = kVariants[kernel];
  const Queue& queue = queues_[kernel];
  Arguments run = {.segments = queue.uploaded,
                   .segment_count = std::ssize(queue.entries),
                   .scratch = scratch_.data()};
  int64_t split_units = 0, floats = 0;  // Of the run.
  const auto start = [&](std::string_view name, const Arguments& arguments, int in_block,
                         int threads) {
    const int64_t blocks = DivideUp(arguments.end_unit - arguments.first_unit, in_block);
    if (blocks == 0) return absl::OkStatus();
    return launcher_.Launch(name, static_cast<int>(blocks), threads,
                            std::as_bytes(std::span(&arguments, 1)), stream);
  };
  const auto flush = [&] {
    SW_RETURN_IF_ERROR(start(variant.name, run, variant.units->in_block, variant.units->threads));
    run.first_unit = run.end_unit - std::exchange(split_units, 0);
    SW_RETURN_IF_ERROR(start("merge_splits", run, 1, kBlockThreads));
    run.first_unit = run.end_unit;
    run.first_partial += std::exchange(floats, 0);
    return absl::OkStatus();
  };

  const auto scratch_floats = static_cast<int64_t>(scratch_.size() / sizeof(float));
  for (const Entry& entry : queue.entries) {
    CHECK_LE(entry.item_floats, scratch_floats);
    const int splits = entry.segment.splits;
    for (int64_t left = entry.items;;) {
      int64_t items = std::min(left, (kMaxLaunchUnits - (run.end_unit - run.first_unit)) / splits);
      if (splits > 1) {
        items = std::min(items, (scratch_floats - floats) / entry.item_floats);
        split_units += items * splits;
        floats += items * entry.item_floats;
      }
      run.end_unit += items * splits;
      left -= items;
      if (left == 0) break;
      SW_RETURN_IF_ERROR(flush());
    }
  }
  return flush();
}

absl::Status Planner::Launch(Stream& stream) {
  for (Queue& queue : queues_) Write(queue);
  SW_RETURN_IF_ERROR(stream.Copy(memory_.device, memory_.host, bytes_));
  for (size_t kernel = 0; kernel < queues_.size(); ++kernel) {
    SW_RETURN_IF_ERROR(LaunchQueue(kernel, stream));
  }
  return absl::OkStatus();
}

}  // namespace sidewarp::kernels::hip
