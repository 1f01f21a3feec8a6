#include "kernels/cpu/lookup/pool_bags.h"

#include <algorithm>
#include <atomic>
#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/lookup/pool_bags.cc"
#include "hwy/foreach_target.h"
// foreach_target.h must come first.
#include "hwy/highway.h"
#include "kernels/cpu/float_vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sidewarp::kernels::cpu::HWY_NAMESPACE {
namespace {

static_assert(kLanes <= kScratchSlack);

constexpr size_t kCacheLine = 64;
// About as many lines as a core can have in flight.
constexpr size_t kPrefetchLines = 64;
// The hardware's prefetcher takes over within a longer row.
constexpr size_t kPrefetchRowBytes = 1024;

// Rows whose ids have been checked, few enough to stay in L1 while their columns are swept.
struct Rows {
  static constexpr int kCapacity = 16;

  const std::byte* data[kCapacity];
  float weight[kCapacity];
  int count = 0;
};

// Turns a run's ids into rows, and fetches the rows of the ids that follow.
class RowFinder {
 public:
  explicit RowFinder(const BagRun& run)
      : problem_(*run.problem),
        table_(static_cast<const std::byte*>(run.feature->table.rows)),
        row_count_(run.feature->table.row_count),
        row_bytes_(run.feature->table.row_bytes()),
        prefetch_bytes_(std::min(row_bytes_, kPrefetchRowBytes)),
        lookahead_(
            static_cast<int64_t>(kPrefetchLines / hwy::DivCeil(prefetch_bytes_, kCacheLine))),
        prefetched_(run.offsets[0]),
        run_end_(run.offsets[run.bag_count]) {}

  // REQUIRES: at most Rows::kCapacity positions, which follow those of the last call.
  void Find(int64_t begin, int64_t end, Rows& rows) {
    PrefetchUpTo(std::min(end + lookahead_, run_end_));
    int count = 0;
    for (int64_t position = begin; position < end; ++position) {
      const uint64_t id = ReadId(position);
      if (problem_.padding_id == static_cast<int64_t>(id)) continue;
      if (id >= row_count_) [[unlikely]] {
        bad_.first_position = std::min<uint64_t>(bad_.first_position, position);
        ++bad_.count;
        continue;
      }
      rows.data[count] = table_ + id * row_bytes_;
      rows.weight[count++] = problem_.weights == nullptr ? 1 : problem_.weights[position];
    }
    rows.count = count;
  }

  void ReportBadIds() const {
    if (bad_.count == 0) return;
    std::atomic_ref(problem_.report->bad.count) += bad_.count;
    const std::atomic_ref first(problem_.report->bad.first_position);
    uint64_t seen = first;
    while (bad_.first_position < seen && !first.compare_exchange_weak(seen, bad_.first_position)) {
    }
  }

 private:
  // Volatile, so that the value which is checked is the value which is used. A negative id
  // becomes a large one.
  uint64_t ReadId(int64_t position) const {
    return problem_.id_dtype == DType::kInt32
               ? static_cast<const volatile int32_t*>(problem_.ids)[position]
               : static_cast<const volatile int64_t*>(problem_.ids)[position];
  }

  void PrefetchUpTo(int64_t end) {
    for (; prefetched_ < end; ++prefetched_) {
      const uint64_t id = ReadId(prefetched_);
      if (id >= row_count_) continue;
      const size_t start = id * row_bytes_;
      for (size_t line = start & ~(kCacheLine - 1); line < start + prefetch_bytes_;
           line += kCacheLine) {
        // Into L2, which can have more lines on their way than L1.
        __builtin_prefetch(table_ + line, /*rw=*/0, /*locality=*/2);
      }
    }
  }

  const LookupProblem& problem_;
  const std::byte* const table_;
  const uint64_t row_count_;
  const size_t row_bytes_;
  const size_t prefetch_bytes_;
  const int64_t lookahead_;
  int64_t prefetched_;
  const int64_t run_end_;
  BadIdReport bad_;
};

template <bool kMax>
Floats Combine(Floats pooled, Floats row, Floats weight) {
  if constexpr (kMax) {
    const Floats weighted = hn::Mul(row, weight);
    return hn::IfThenElse(hn::Or(hn::Gt(weighted, pooled), hn::IsNaN(weighted)), weighted, pooled);
  } else {
    return hn::MulAdd(row, weight, pooled);
  }
}

// Pools `rows`, in their order, into pooled[0, dim), which is overwritten if `fresh`.
template <DType kType, bool kMax>
void Accumulate(const Rows& rows, size_t dim, bool fresh, float* HWY_RESTRICT pooled) {
  // So many vectors at a time hide the latency of each one's chain of additions.
  constexpr size_t kVectors = 4;
  const FloatTag tag;
  const Floats identity = hn::Set(tag, kMax ? -std::numeric_limits<float>::infinity() : 0);
  size_t column = 0;
  for (; column + kVectors * kLanes <= dim; column += kVectors * kLanes) {
    Floats tile[kVectors];
    for (size_t v = 0; v < kVectors; ++v) {
      tile[v] = fresh ? identity : hn::LoadU(tag, pooled + column + v * kLanes);
    }
    for (int r = 0; r < rows.count; ++r) {
      const Floats weight = hn::Set(tag, rows.weight[r]);
      for (size_t v = 0; v < kVectors; ++v) {
        const Floats row = LoadFloats<kType>(rows.data[r], column + v * kLanes);
        tile[v] = Combine<kMax>(tile[v], row, weight);
      }
    }
    for (size_t v = 0; v < kVectors; ++v) hn::StoreU(tile[v], tag, pooled + column + v * kLanes);
  }
  for (; column < dim; column += kLanes) {
    Floats rest = fresh ? identity : hn::LoadU(tag, pooled + column);
    for (int r = 0; r < rows.count; ++r) {
      const Floats row = LoadFloatsN<kType>(rows.data[r], column, dim - column);
      rest = Combine<kMax>(rest, row, hn::Set(tag, rows.weight[r]));
    }
    hn::StoreU(rest, tag, pooled + column);
  }
}

template <DType kType>
void WriteBag(const float* pooled, size_t dim, int64_t divisor, void* out, size_t out_start) {
  const Floats divisors = hn::Set(FloatTag(), static_cast<float>(divisor));
  for (size_t column = 0; column < dim; column += kLanes) {
    Floats values = hn::LoadU(FloatTag(), pooled + column);
    if (divisor > 1) values = hn::Div(values, divisors);
    StoreFloatsN<kType>(values, out, out_start + column, dim - column);
  }
}

// Returns choose<dtype>().
template <class Choose>
auto ForFloatType(DType dtype, Choose choose) {
  if (dtype == DType::kFloat16) return choose.template operator()<DType::kFloat16>();
  if (dtype == DType::kBFloat16) return choose.template operator()<DType::kBFloat16>();
  return choose.template operator()<DType::kFloat32>();
}

}  // namespace

void PoolBagsOnTarget(const BagRun& run, float* scratch) {
  const Pooling pooling = run.feature->pooling;
  const size_t dim = run.feature->table.dim;
  const auto accumulate =
      ForFloatType(FloatTypeOf(run.feature->table.format), [pooling]<DType kType>() {
        return pooling == Pooling::kMax ? &Accumulate<kType, true> : &Accumulate<kType, false>;
      });
  const auto write =
      ForFloatType(run.problem->out_dtype, []<DType kType>() { return &WriteBag<kType>; });

  RowFinder finder(run);
  Rows rows;
  for (int64_t bag = 0; bag < run.bag_count; ++bag) {
    const int64_t end = run.offsets[bag + 1];
    int64_t row_count = 0;
    for (int64_t begin = run.offsets[bag]; begin < end; begin += Rows::kCapacity) {
      finder.Find(begin, std::min(begin + Rows::kCapacity, end), rows);
      accumulate(rows, dim, /*fresh=*/row_count == 0, scratch);
      row_count += rows.count;
    }
    if (row_count == 0) std::fill_n(scratch, dim, 0.0F);
    write(scratch, dim, pooling == Pooling::kMean ? row_count : 1, run.problem->out,
          run.out_start + bag * run.out_stride);
  }
  finder.ReportBadIds();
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
