#include "kernels/cpu/lookup/pool_bags.h"

#include <algorithm>
#include <cstring>
#include <limits>

#include "kernels/cpu/lookup/row_window.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/lookup/pool_bags.cc"
#include "hwy/foreach_target.h"
// foreach_target.h must come first.
#include "hwy/highway.h"
#include "kernels/cpu/float_vectors-inl.h"
#include "kernels/cpu/lookup/readers-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sidewarp::kernels::cpu::HWY_NAMESPACE {
namespace {

static_assert(kLanes <= kScratchSlack);

constexpr size_t kCacheLine = 64;
// Well over what a core can have in flight, as many of them are in its caches already.
constexpr size_t kPrefetchLines = 128;
// The hardware's prefetcher takes over within a longer row.
constexpr size_t kPrefetchRowBytes = 1024;

// Results are far apart, so the hardware does not see them coming either.
constexpr int64_t kPrefetchBags = 8;

// Some of a bag's rows, few enough to stay in L1 while their columns are swept.
struct Rows {
  static constexpr int kMost = 32;

  const std::byte* const* data;
  const float* weights;
  int count;
  int lookahead;  // While row i is pooled, row i + lookahead is fetched.
  bool fresh;     // Whether they are the first of their bag.
};

// Into L2, which can have more lines on their way than L1.
HWY_INLINE void PrefetchBytes(const std::byte* first, size_t bytes) {
  const std::byte* const end = first + std::min(bytes, kPrefetchRowBytes);
  first -= reinterpret_cast<uintptr_t>(first) % kCacheLine;
  for (; first < end; first += kCacheLine) __builtin_prefetch(first, /*rw=*/0, /*locality=*/2);
}

template <bool kMax, class Reader>
HWY_INLINE Floats Combine(Floats pooled, Floats stored, const Reader& reader) {
  Floats value;
  if constexpr (Reader::kHasOffset) {
    value = hn::MulAdd(stored, reader.factor(), reader.offset());
  } else if constexpr (kMax) {
    value = hn::Mul(stored, reader.factor());
  } else {
    return hn::MulAdd(stored, reader.factor(), pooled);
  }
  if (!kMax) return hn::Add(pooled, value);
  return hn::IfThenElse(hn::Or(hn::Gt(value, pooled), hn::IsNaN(value)), value, pooled);
}

// Pools kVectors vectors of each row, from `column` on, in registers.
template <class Reader, bool kMax, size_t kVectors, bool kWhole>
HWY_INLINE void Sweep(const RowLayout& layout, const Rows& rows, size_t column,
                      float* HWY_RESTRICT pooled) {
  const FloatTag tag;
  const Floats identity = hn::Set(tag, kMax ? -std::numeric_limits<float>::infinity() : 0);
  Floats tile[kVectors];
  HWY_UNROLL(8)
  for (size_t v = 0; v < kVectors; ++v) {
    tile[v] = rows.fresh ? identity : hn::LoadU(tag, pooled + column + v * kLanes);
  }
  for (int r = 0; r < rows.count; ++r) {
    if (column == 0) PrefetchBytes(rows.data[r + rows.lookahead], layout.bytes);
    const Reader reader(layout, rows.data[r], rows.weights[r]);
    HWY_UNROLL(8)
    for (size_t v = 0; v < kVectors; ++v) {
      const Floats stored = reader.template Load<kWhole>(column + v * kLanes, layout.dim - column);
      tile[v] = Combine<kMax>(tile[v], stored, reader);
    }
  }
  HWY_UNROLL(8)
  for (size_t v = 0; v < kVectors; ++v) hn::StoreU(tile[v], tag, pooled + column + v * kLanes);
}

// Pools `rows`, in their order, into pooled[0, dim).
template <class Reader, bool kMax>
void Accumulate(const RowLayout& layout, const Rows& rows, float* HWY_RESTRICT pooled) {
  size_t column = 0;
  for (; column + 8 * kLanes <= layout.dim; column += 8 * kLanes) {
    Sweep<Reader, kMax, 8, true>(layout, rows, column, pooled);
  }
  for (; column + 2 * kLanes <= layout.dim; column += 2 * kLanes) {
    Sweep<Reader, kMax, 2, true>(layout, rows, column, pooled);
  }
  if (column + kLanes <= layout.dim) {
    Sweep<Reader, kMax, 1, true>(layout, rows, column, pooled);
    column += kLanes;
  }
  if (column < layout.dim) Sweep<Reader, kMax, 1, false>(layout, rows, column, pooled);
}

template <DType kType>
void WriteBag(const float* pooled, size_t dim, int64_t divisor, std::byte* out) {
  const Floats divisors = hn::Set(FloatTag(), static_cast<float>(divisor));
  for (size_t column = 0; column < dim; column += kLanes) {
    Floats values = hn::LoadU(FloatTag(), pooled + column);
    if (divisor > 1) values = hn::Div(values, divisors);
    if (column + kLanes <= dim) {
      StoreFloats<kType>(values, out, column);
    } else {
      StoreFloatsN<kType>(values, out, column, dim - column);
    }
  }
}

auto WriterOf(DType dtype) {
  if (dtype == DType::kFloat16) return &WriteBag<DType::kFloat16>;
  return dtype == DType::kBFloat16 ? &WriteBag<DType::kBFloat16> : &WriteBag<DType::kFloat32>;
}

RowLayout LayoutOf(const TableView& table) {
  return {.dim = static_cast<size_t>(table.dim),
          .bytes = static_cast<size_t>(table.row_bytes()),
          .elements_at = static_cast<size_t>(ElementsAt(table.format)),
          .scale_at = static_cast<size_t>(ScaleAt(table.format, table.dim)),
          .has_half_scale = FloatTypeOf(table.format) == DType::kFloat16};
}

int LookaheadOf(const RowLayout& layout) {
  const size_t lines = hwy::DivCeil(std::min(layout.bytes, kPrefetchRowBytes), kCacheLine);
  return std::min(static_cast<int>(kPrefetchLines / lines), RowWindow::kMaxLookahead);
}

}  // namespace

void PoolBagsOnTarget(const BagRun& run, float* scratch) {
  const auto& [table, pooling, shared] = *run.feature;
  const RowLayout layout = LayoutOf(table);
  const int lookahead = LookaheadOf(layout);
  const auto accumulate = ForReader(table.format, [max = pooling == Pooling::kMax]<class Reader>() {
    return max ? &Accumulate<Reader, true> : &Accumulate<Reader, false>;
  });
  const auto write = WriterOf(run.problem->out_dtype);
  const size_t out_size = SizeOf(run.problem->out_dtype);
  const size_t out_pitch = run.out_stride * out_size;
  std::byte* const out = static_cast<std::byte*>(run.problem->out) + run.out_start * out_size;

  RowWindow window(*run.problem, table);
  const int64_t run_end = run.Bound(run.end_bag);
  for (int64_t bag = run.first_bag; bag < run.end_bag; ++bag) {
    if (bag + kPrefetchBags < run.end_bag) {
      PrefetchBytes(out + (bag + kPrefetchBags) * out_pitch, layout.dim * out_size);
    }
    int64_t row_count = 0;
    for (int64_t begin = run.Bound(bag), bag_end = run.Bound(bag + 1); begin < bag_end;) {
      if (begin >= window.end()) {
        window.Fill(begin, std::min(begin + RowWindow::kIds, run_end));
        const int first_rows = std::min(lookahead, window.RowsBefore(window.end()));
        for (int r = 0; r < first_rows; ++r) PrefetchBytes(window.rows()[r], layout.bytes);
      }
      const int64_t end = std::min({begin + Rows::kMost, bag_end, window.end()});
      const int first = window.RowsBefore(begin);
      const Rows rows = {.data = window.rows() + first,
                         .weights = window.weights() + first,
                         .count = window.RowsBefore(end) - first,
                         .lookahead = lookahead,
                         .fresh = row_count == 0};
      accumulate(layout, rows, scratch);
      row_count += rows.count;
      begin = end;
    }
    if (row_count == 0) std::fill_n(scratch, layout.dim, 0.0F);
    write(scratch, layout.dim, pooling == Pooling::kMean ? row_count : 1, out + bag * out_pitch);
  }
  if (shared && pooling != Pooling::kNone) {
    for (int64_t sample = 1; sample < run.problem->batch; ++sample) {
      std::memcpy(out + sample * out_pitch, out, layout.dim * out_size);
    }
  }
  window.Report();
}

}  // namespace sidewarp::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sidewarp::kernels::cpu {

HWY_EXPORT(PoolBagsOnTarget);

void PoolBags(const BagRun& run, float* scratch) {
  HWY_DYNAMIC_DISPATCH(PoolBagsOnTarget)(run, scratch);
}

}  // namespace sidewarp::kernels::cpu
#endif
