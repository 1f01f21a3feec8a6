// The owner of a table's cache of hot rows. table.h has its layout and the rule for writers.
#ifndef SIDEWARP_KERNELS_ROW_CACHE_H_
#define SIDEWARP_KERNELS_ROW_CACHE_H_

#include <cstddef>
#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "kernels/allocation.h"
#include "kernels/device.h"
#include "kernels/table.h"

namespace sidewarp::kernels {

// It starts empty, and learns from the lookups of its table. These count each row's uses, and pay
// for a sweep that goes round the sets and gives their places to the rows that are used most.
class RowCache {
 public:
  // Consecutive sets. The first follows the last.
  struct Sweep {
    int64_t first_set = 0;
    int64_t set_count = 0;
  };

  // The places for guests are a multiple of the first, and at most the second.
  static constexpr int64_t kGuestStep = 32;
  static constexpr int64_t kMostGuests = int64_t{1} << 24;

  // The device memory that Create takes: the copies, the guests' tags, and two bytes for each row
  // of the table.
  static size_t BytesFor(const TableView& table, int64_t cached_rows);

  // Room for about `cached_rows` rows, and at least 1/256 of the table. An eighth of a large one
  // is for guests. Only the table's sizes and format are read. Slow.
  static absl::StatusOr<std::unique_ptr<RowCache>> Create(Device& device, const TableView& table,
                                                          int64_t cached_rows);

  const RowCacheView& view() const { return view_; }
  int64_t capacity() const { return view_.set_count * RowCacheView::kWays; }  // Without guests.
  int64_t guest_places() const { return guest_places_; }

  // For the lookup kernel. A sweep is what the ids so far have paid for, and often of no sets.
  void CountIds(int64_t count) { unswept_ids_ += count; }
  Sweep TakeSweep();
  // Whether a feature with so many ids is worth two more launches, and a pass over all places.
  bool WantsGuests(int64_t ids) const;
  // Views that are taken from now on do not see the guests so far.
  void ExpireGuests() { view_.first_tag += view_.bucket_rows; }

 private:
  Allocation memory_;
  RowCacheView view_;
  int64_t guest_places_ = 0;
  int64_t next_set_ = 0;
  int64_t unswept_ids_ = 0;
};

}  // namespace sidewarp::kernels

#endif  // SIDEWARP_KERNELS_ROW_CACHE_H_
