// Turns ids into rows: the only code of a CPU lookup that reads a client's ids.
#ifndef SIDEWARP_KERNELS_CPU_LOOKUP_ROW_WINDOW_H_
#define SIDEWARP_KERNELS_CPU_LOOKUP_ROW_WINDOW_H_

#include <cstddef>
#include <cstdint>

#include "kernels/lookup.h"

namespace sidewarp::kernels::cpu {

// The rows of consecutive ids, without those that are skipped. Knowing them ahead lets a lookup
// fetch the next rows while it pools these.
class RowWindow {
 public:
  static constexpr int kIds = 1024;
  // So many entries of rows() past the last may be prefetched.
  static constexpr int kMaxLookahead = 32;

  RowWindow(const LookupProblem& problem, const TableView& table)
      : problem_(problem), table_(table) {}

  // Takes the ids at [begin, end). REQUIRES: at most kIds, none of which it has taken before.
  void Fill(int64_t begin, int64_t end);

  int64_t end() const { return end_; }
  // How many rows come before the id at `position`, which may be end().
  int RowsBefore(int64_t position) const { return rows_before_[position - begin_]; }
  const std::byte* const* rows() const { return rows_; }
  const float* weights() const { return weights_; }

  // Adds what it has met to the problem's report, which other threads may be doing too.
  void Report() const;

 private:
  template <bool kKeyed>
  void FindRows(const int64_t* ids, int count);

  const LookupProblem& problem_;
  const TableView& table_;
  int64_t begin_ = 0;
  int64_t end_ = -1;
  LookupReport found_;
  const std::byte* rows_[kIds + kMaxLookahead];
  float weights_[kIds];
  uint16_t rows_before_[kIds + 1];
};

}  // namespace sidewarp::kernels::cpu

#endif  // SIDEWARP_KERNELS_CPU_LOOKUP_ROW_WINDOW_H_
