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

RowCacheView CacheShape(const TableView& table, int64_t cached_rows) {
  const int64_t wanted = std::min(cached_rows, table.row_count + RowCacheView::kWays - 1);
  // Odd, so that ids which are multiples of a power of two still reach every set.
  const int64_t sets = std::max(wanted / RowCacheView::kWays, table.row_count / kMostSetRows) | 1;
  return {.set_count = sets, .set_rows = table.row_count / sets + 1};
}

size_t CopyBytes(const RowCacheView& shape, const TableView& table) {
  return shape.set_count * RowCacheView::kWays * table.row_bytes();
}

size_t EntryBytes(const RowCacheView& shape) {
  return shape.set_count * shape.set_rows * sizeof(CacheEntry);
}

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
  const RowCacheView shape = CacheShape(table, cached_rows);
  return CopyBytes(shape, table) + EntryBytes(shape);
}

absl::StatusOr<std::unique_ptr<RowCache>> RowCache::Create(Device& device, const TableView& table,
                                                           int64_t cached_rows) {
  auto cache = std::make_unique<RowCache>();
  SW_ASSIGN_OR_RETURN(cache->memory_, device.Allocate(BytesFor(table, cached_rows)));
  RowCacheView& view = cache->view_ = CacheShape(table, cached_rows);
  view.copies = cache->memory_.data();
  std::byte* const entries = view.copies + CopyBytes(view, table);
  view.entries = reinterpret_cast<CacheEntry*>(entries);
  SW_RETURN_IF_ERROR(FillWithZeros(device, entries, EntryBytes(view)));
  return cache;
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
