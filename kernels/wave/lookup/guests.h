// Fetches the rows that a large lookup is going to miss, each once and in the order of their
// addresses. In the order of the ids, nearly every read would first wait for its translation.
#ifndef SIDEWARP_KERNELS_WAVE_LOOKUP_GUESTS_H_
#define SIDEWARP_KERNELS_WAVE_LOOKUP_GUESTS_H_

#include "kernels/wave/lookup/row_copy.h"

namespace sidewarp::kernels::wave::lookup {

// Gives a place to the row of the id at `position`, if it has no copy and its bucket has room. The
// lookup reads the id again and judges it itself, so a wrong guess here only costs time.
SW_WAVE_FN void InviteGuest(const UpkeepPlan& plan, int64_t position) {
  const RowCacheView& cache = plan.cache;
  const int64_t id = plan.id_dtype == DType::kInt32
                         ? static_cast<const volatile int32_t*>(plan.ids)[position]
                         : static_cast<const volatile int64_t*>(plan.ids)[position];
  const int64_t row = plan.keys.slots != nullptr ? FindKey(plan.keys, id).row : id;
  if (row < 0 || row >= plan.row_count || EntryOf(cache, row).way != 0) return;
  const GuestKey key = GuestKeyOf(cache, row);
  for (int i = 0; i < RowCacheView::kBucketGuests; ++i) {
    uint64_t* const place = cache.guest_tags + key.first_place + i;
    const uint64_t seen = *place;
    const uint64_t held =
        seen < cache.first_tag ? AtomicCompareAndSwap(place, seen, key.tag) : seen;
    if (held < cache.first_tag || held == key.tag) return;
  }
}

// Copies the guests of so many places as a wave takes at a time, from `first_place` on.
SW_WAVE_FN void FetchGuests(const UpkeepPlan& plan, int64_t first_place) {
  const RowCacheView& cache = plan.cache;
  const uint64_t tag = LaneIndex() < kTurnGuests ? cache.guest_tags[first_place + LaneIndex()] : 0;
  const auto in_bucket = static_cast<uint32_t>(tag - cache.first_tag);
  for (uint64_t taken = Ballot(tag >= cache.first_tag); taken != 0; taken &= taken - 1) {
    const int lane = LowestOne(taken);
    const int64_t place = first_place + lane;
    const int64_t row =
        place / RowCacheView::kBucketGuests * cache.bucket_rows + Shuffle(in_bucket, lane);
    CopyRow(plan, row, GuestCopy(cache, place, plan.row_bytes));
  }
}

}  // namespace sidewarp::kernels::wave::lookup

#endif  // SIDEWARP_KERNELS_WAVE_LOOKUP_GUESTS_H_
