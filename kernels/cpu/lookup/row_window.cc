#include "kernels/cpu/lookup/row_window.h"

#include <algorithm>
#include <atomic>

namespace sidewarp::kernels::cpu {

void RowWindow::Fill(int64_t begin, int64_t end) {
  begin_ = begin;
  end_ = end;
  const int count = static_cast<int>(end - begin);
  // Volatile, so that the value which is checked is the value which is used.
  int64_t ids[kIds];
  if (problem_.id_dtype == DType::kInt32) {
    std::copy_n(static_cast<const volatile int32_t*>(problem_.ids) + begin, count, ids);
  } else {
    std::copy_n(static_cast<const volatile int64_t*>(problem_.ids) + begin, count, ids);
  }
  if (table_.keyed()) {
    FindRows<true>(ids, count);
  } else {
    FindRows<false>(ids, count);
  }
}

template <bool kKeyed>
void RowWindow::FindRows(const int64_t* ids, int count) {
  // Copies, which the stores below cannot change.
  const TableView table = table_;
  const int64_t row_bytes = table.row_bytes();
  const std::optional<int64_t> padding_id = problem_.padding_id;
  const float* const weights = problem_.weights;

  int kept = 0;
  for (int i = 0; i < count; ++i) {
    rows_before_[i] = kept;
    if (kKeyed && i + kMaxLookahead < count) {
      __builtin_prefetch(table.keys.slots + HomeSlot(table.keys, ids[i + kMaxLookahead]));
    }
    if (ids[i] == padding_id) continue;
    const int64_t row = kKeyed ? FindKey(table.keys, ids[i]).row : ids[i];
    if (static_cast<uint64_t>(row) < static_cast<uint64_t>(table.row_count)) [[likely]] {
      rows_[kept] = static_cast<const std::byte*>(table.rows) + row * row_bytes;
      weights_[kept++] = weights == nullptr ? 1 : weights[begin_ + i];
    } else if (kKeyed) {
      ++found_.unknown_ids;
    } else if (found_.bad.count++ == 0) {
      found_.bad.first_position = begin_ + i;
    }
  }
  rows_before_[count] = kept;
  if (kept > 0) std::fill_n(rows_ + kept, kMaxLookahead, rows_[kept - 1]);
}

void RowWindow::Report() const {
  LookupReport& report = *problem_.report;
  if (found_.unknown_ids != 0) std::atomic_ref(report.unknown_ids) += found_.unknown_ids;
  if (found_.bad.count == 0) return;
  std::atomic_ref(report.bad.count) += found_.bad.count;
  const std::atomic_ref first(report.bad.first_position);
  const uint64_t own = found_.bad.first_position;
  for (uint64_t seen = first; own < seen && !first.compare_exchange_weak(seen, own);) {
  }
}

}  // namespace sidewarp::kernels::cpu
