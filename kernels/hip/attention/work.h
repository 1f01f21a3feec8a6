// Finds what a unit has to do, and where its rows, keys and values are.
#ifndef SIDEWARP_KERNELS_HIP_ATTENTION_WORK_H_
#define SIDEWARP_KERNELS_HIP_ATTENTION_WORK_H_
#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "kernels/hip/attention/plan.h"
#include "kernels/hip/tiles/grid_order.h"
#include "kernels/hip/tiles/register_tile.h"

namespace sidewarp::kernels::hip {

struct Row {
  int query;
  int head;
};

// The same in all lanes.
struct Work {
  // Rows count from the tile's first. Those that it has too many repeat its last.
  SW_WAVE_FN Row RowAt(int row) const {
    const int number = first_row + std::min(row, rows - 1);
    const int query = request.group.Into(number);
    return {.query = query, .head = (kv_head - query) * request.group.value + number};
  }
  SW_WAVE_FN std::byte* In(const Strided& tensor, Row row) const {
    return tensor.At(sequence, segment.first_query + row.query, row.head);
  }

  // The keys that the window shows to any, or to all, of `count` rows from `first` on.
  SW_WAVE_FN KeyRange SeenByAny(int first, int count) const {
    return {WindowAt(first).begin, WindowAt(first + count - 1).end};
  }
  SW_WAVE_FN KeyRange SeenByAll(int first, int count) const {
    return {WindowAt(first + count - 1).begin, WindowAt(first).end};
  }
  SW_WAVE_FN KeyRange WindowAt(int row) const { return segment.Window(RowAt(row).query); }

  // The split's share. Unless it is empty, it begins at a multiple of kKeyTile.
  SW_WAVE_FN KeyRange Keys() const {
    const KeyRange seen = SeenByAny(0, rows);
    if (seen.begin >= seen.end) return {0, 0};
    const uint32_t first = seen.begin / kKeyTile;
    const uint32_t tiles = (seen.end + kKeyTile - 1) / kKeyTile - first;
    const auto start_of = [&](uint32_t part) {
      return static_cast<int>((first + part * tiles / segment.splits) * kKeyTile);
    };
    return {start_of(split), std::min(start_of(split + 1), seen.end)};
  }

  // Where one of the item's splits leaves a row.
  SW_WAVE_FN std::byte* Partial(const Arguments& arguments, int of_split, int row) const {
    const int64_t unit = int64_t{item} * segment.splits + of_split;
    const int64_t at = segment.first_partial - arguments.first_partial +
                       unit * PartialFloats(segment, request.value_dim) +
                       int64_t{row} * PartialRowFloats(request.value_dim);
    return arguments.scratch + at * int64_t{sizeof(float)};
  }

  const Segment& segment;
  const Request& request;
  int item;
  int split;
  int sequence;
  int kv_head;
  int first_row;
  int rows;
};

// `unit` counts from the launch's first. Late rows come first, as they see the most keys.
SW_WAVE_FN Work FindWork(const Arguments& arguments, int unit) {
  const int64_t number = arguments.first_unit + unit;
  const Segment* found = Constant(arguments.segments);
  for (auto count = static_cast<uint32_t>(arguments.segment_count); count > 1; count -= count / 2) {
    if (found[count / 2].first_unit <= number) found += count / 2;
  }
  const Segment& segment = *Constant(found);
  const Request& request = *Constant(segment.request);

  const uint32_t tile_rows = segment.tile_rows;
  const uint32_t tiles = (segment.rows + tile_rows - 1) / tile_rows;
  const uint64_t own = number - segment.first_unit;
  const auto item = static_cast<uint32_t>(own / static_cast<uint16_t>(segment.splits));
  const uint32_t job = tile_rows == kPingPongRows
                           ? ChipletOrder(item, tiles, segment.sequences * request.kv_heads.value)
                           : item;
  const int head = Uniform(static_cast<int>(job / tiles));
  const int sequence = request.kv_heads.Into(head);
  const int skipped = Uniform(static_cast<int>((tiles - 1 - (job - head * tiles)) * tile_rows));
  return {.segment = segment,
          .request = request,
          .item = Uniform(static_cast<int>(item)),
          .split = Uniform(static_cast<int>(own - uint64_t{item} * segment.splits)),
          .sequence = sequence,
          .kv_head = request.first_kv_head + head - sequence * request.kv_heads.value,
          .first_row = segment.first_row + skipped,
          .rows = std::min<int>(segment.rows - skipped, segment.tile_rows)};
}

// For kernels whose units are waves. The last block may have some that are not in the launch.
SW_WAVE_FN int WaveUnit() {
  return wave::BlockIndex() * (kBlockThreads / wave::kWaveSize) + WaveIndex();
}

// Keys or values from some token on, up to the next multiple of kKeyTile.
struct TokenRows {
  // Rows past the sequence's end may hold anything or not exist, so its last stands in for them.
  SW_WAVE_FN std::byte* Row(uint32_t row) const { return first + std::min(row, last) * stride; }
  // In half the registers, and by a 24-bit multiplication. REQUIRES: 0 <= stride < kNearStride.
  SW_WAVE_FN std::byte* Near(uint32_t row, uint32_t byte) const {
    return first + (std::min(row, last) * static_cast<uint32_t>(stride & (kNearStride - 1)) + byte);
  }

  std::byte* first;
  int64_t stride;
  uint32_t last;
};

// One KV head of one sequence, in a tensor or in pages.
class KeysAndValues {
 public:
  SW_WAVE_FN explicit KeysAndValues(const Work& work) : work_(work) {
    if (work.request.pool == nullptr) return;
    const PageLayout& layout = work.request.layout;
    block_pages_ = Uniform(layout.block_pages());
    first_page_ = Uniform(static_cast<int>(layout.PageIndex(0, work.kv_head)));
    head_offset_ = Uniform(layout.HeadOffset(work.kv_head));
  }

  // REQUIRES: the sequence has this token, and it is the same in all lanes.
  SW_WAVE_FN TokenRows Keys(int token) const { return Find(token, false); }
  SW_WAVE_FN TokenRows Values(int token) const { return Find(token, true); }

 private:
  SW_WAVE_FN TokenRows Find(int token, bool values) const {
    const Request& request = work_.request;
    const Segment& segment = work_.segment;
    const uint32_t last = segment.keys - 1 - token;
    if (request.pool == nullptr) {
      const Strided& tensor = values ? request.v : request.k;
      return {tensor.At(work_.sequence, segment.first_key + token, work_.kv_head),
              tensor.token_stride, last};
    }
    const PageLayout& layout = request.layout;
    const int block = request.page_tokens.Into(token - segment.first_token);
    const int row = token - segment.first_token - block * layout.page_tokens;
    const int stride = values ? layout.value_row_bytes : layout.key_row_bytes;
    const int offset =
        head_offset_ + (values ? layout.page_tokens * layout.key_row_bytes : 0) + row * stride;
    const uint32_t page = Constant(segment.pages)[block * block_pages_ + first_page_];
    return {request.pool + page * kPageBytes + offset, stride, last};
  }

  const Work& work_;
  int block_pages_ = 0;
  int first_page_ = 0;
  int head_offset_ = 0;
};

}  // namespace sidewarp::kernels::hip

#endif  // SIDEWARP_KERNELS_HIP_ATTENTION_WORK_H_
