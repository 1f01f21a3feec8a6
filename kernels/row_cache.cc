#include "kernels/row_cache.h"

#include <algorithm>

#include "sidewarp/status_macros.h"

namespace sidewarp::kernels {
namespace {

// One wave sweeps a set, which must not take it long.
constexpr int64_t kMostSetRows = int64_t{256} * RowCacheView::kWays;
// An id pays for sweeping so many entries, which are fewer bytes than most rows.
constexpr int64_t kSweptEntriesPerId = 16;
// A sweep is a launch of its own, which small lookups should seldom wait for.
constexpr int64_t kFewestIdsPerSweep = 4096;
// A cache of fewer rows has no places for guests, and a feature of fewer ids invites none.
constexpr int64_t kFewestForGuests = 4096;

struct Shape {
  Shape(const TableView& table, int64_t cached_rows) {
    const int64_t wanted = std::min(cached_rows, table.row_count + RowCacheView::kWays - 1);
    const int64_t fewest_sets = table.row_count / kMostSetRows;
    const int64_t room = std::max(wanted, fewest_sets * RowCacheView::kWays);
    if (room >= kFewestForGuests && room < table.row_count) {
      guests =
          std::min(room / 8, RowCache::kMostGuests) / RowCache::kGuestStep * RowCache::kGuestStep;
      view.bucket_rows =
          static_cast<int32_t>(table.row_count / (guests / RowCacheView::kBucketGuests) + 1);
    }
    // Odd, so that ids which are multiples of a power of two still reach every set.
    view.set_count = std::max((wanted - guests) / RowCacheView::kWays, fewest_sets) | 1;
    view.set_rows = static_cast<int32_t>(table.row_count / view.set_count + 1);
    copy_bytes = (view.set_count * RowCacheView::kWays + guests) * table.row_bytes();
  }

  size_t tag_bytes() const { return guests * sizeof *view.guest_tags; }
  size_t entry_bytes() const { return view.set_count * view.set_rows * sizeof(CacheEntry); }
  size_t bytes() const { return copy_bytes + tag_bytes() + entry_bytes(); }

  RowCacheView view;
  int64_t guests = 0;
  size_t copy_bytes;
};

absl::Status FillWithZeros(Device& device, std::byte* to, size_t bytes) {
  constexpr size_t kStep = size_t{16} << 20;
  SW_ASSIGN_OR_RETURN(const Allocation zeros, MapHostMemory(kStep));
  SW_ASSIGN_OR_RETURN(const std::unique_ptr<Stream> stream, device.CreateStream());
  for (size_t done = 0; done < bytes; done += kStep) {
    SW_RETURN_IF_ERROR(stream->Copy(to + done, zeros.data(), std::min(kStep, bytes - done)));
  }
  return stream->Synchronize();
}

}  // namespace

size_t RowCache::BytesFor(const TableView& table, int64_t cached_rows) {
  return Shape(table, cached_rows).bytes();
}

absl::StatusOr<std::unique_ptr<RowCache>> RowCache::Create(Device& device, const TableView& table,
                                                           int64_t cached_rows) {
  auto cache = std::make_unique<RowCache>();
  const Shape shape(table, cached_rows);
  SW_ASSIGN_OR_RETURN(cache->memory_, device.Allocate(shape.bytes()));
  cache->guest_places_ = shape.guests;
  RowCacheView& view = cache->view_ = shape.view;
  view.copies = cache->memory_.data();
  std::byte* const tags = view.copies + shape.copy_bytes;
  if (shape.guests > 0) view.guest_tags = reinterpret_cast<uint64_t*>(tags);
  view.entries = reinterpret_cast<CacheEntry*>(tags + shape.tag_bytes());
  SW_RETURN_IF_ERROR(FillWithZeros(device, tags, shape.tag_bytes() + shape.entry_bytes()));
  return cache;
}

bool RowCache::WantsGuests(int64_t ids) const {
  return guest_places_ > 0 && ids >= std::max(kFewestForGuests, guest_places_ / 4);
}

RowCache::Sweep RowCache::TakeSweep() {
  Sweep sweep = {.first_set = next_set_};
  if (unswept_ids_ >= kFewestIdsPerSweep) {
    sweep.set_count = std::min(unswept_ids_ * kSweptEntriesPerId / view_.set_rows, view_.set_count);
    next_set_ = (next_set_ + sweep.set_count) % view_.set_count;
    unswept_ids_ = 0;
  }
  return sweep;
}

}  // namespace sidewarp::kernels
