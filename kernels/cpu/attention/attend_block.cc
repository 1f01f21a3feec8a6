#include "kernels/cpu/attention/attend_block.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <type_traits>

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/attention/attend_block.cc"
#include "hwy/foreach_target.h"  // Before the headers that are read once per target.
#include "hwy/highway.h"
#include "kernels/cpu/attention/products-inl.h"
#include "kernels/cpu/attention/rows-inl.h"
#include "kernels/cpu/attention/softmax-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace sidewarp::kernels::cpu::HWY_NAMESPACE {
namespace {

static_assert(kTileKeys % kLanes == 0 && kMaxHeadDim % kLanes == 0);

// Up to this many rows, as in a decode step, it is quicker to take the keys as they lie.
constexpr size_t kFewRows = 2 * kStripRows;

// One head's rows often lie pages apart, where the hardware does not fetch ahead.
constexpr int64_t kPrefetchKeys = 8;

// A run of keys and their values, as floats.
struct Tile {
  int64_t first_key;
  int64_t end_key;
  Matrix<const float> keys;  // [key, dim] for few rows, otherwise [dim, key].
  Matrix<const float> values;
};

class BlockPass {
 public:
  BlockPass(const AttentionProblem& problem, const Block& block, const Pages* pages,
            Scratch& scratch)
      : problem_(problem),
        block_(block),
        sequence_(block.sequence),
        pages_(pages),
        scratch_(scratch),
        few_rows_(block.rows <= kFewRows),
        queries_(Padded(scratch.queries, problem.head_dim)),
        sums_(Padded(scratch.sums, problem.value_dim)) {}

  void Run() {
    for (size_t r = 0; r < block_.rows; ++r) StartRow(r);
    // Windows only move forward from row to row, so the first and the last bound them all.
    const int64_t end_key = scratch_.rows[block_.rows - 1].end_key;
    for (int64_t key = scratch_.rows[0].first_key; key < end_key; key += kTileKeys) {
      const Tile tile = LoadTile(key, std::min(key + int64_t{kTileKeys}, end_key));
      for (size_t r = 0; r < block_.rows; r += kStripRows) {
        AttendStrip(r, std::min(kStripRows, block_.rows - r), tile);
      }
    }
    for (size_t r = 0; r < block_.rows; ++r) FinishRow(r);
  }

 private:
  static Matrix<float> Padded(float* data, size_t dim) {
    return {data, static_cast<ptrdiff_t>(PadToVectors(dim))};
  }

  template <class Pointer>
  Pointer Address(const HeadTensor<Pointer>& tensor, DType dtype, int64_t token,
                  int64_t head) const {
    using Byte = std::conditional_t<std::is_same_v<Pointer, void*>, std::byte, const std::byte>;
    const int64_t index = sequence_.batch_index * tensor.batch_stride +
                          token * tensor.token_stride + head * tensor.head_stride;
    return static_cast<Byte*>(tensor.data) + index * static_cast<int64_t>(SizeOf(dtype));
  }

  void StartRow(size_t r) {
    const int64_t group = problem_.heads / problem_.kv_heads;
    const int64_t number = block_.first_row + static_cast<int64_t>(r);
    const auto within_keys = [&](int64_t key) {
      return std::clamp<int64_t>(key, 0, sequence_.keys);
    };
    Row& row = scratch_.rows[r];
    row.query = number / group;
    row.head = block_.kv_head * group + number % group;
    row.position = row.query + problem_.q_offset.value_or(sequence_.keys - sequence_.queries);
    row.first_key = problem_.window_left ? within_keys(row.position - *problem_.window_left) : 0;
    row.end_key = problem_.window_right ? within_keys(row.position + *problem_.window_right + 1)
                                        : sequence_.keys;
    // A sink is a first key whose value is zero.
    row.top = problem_.sinks ? (*problem_.sinks)[row.head] : kHidden;
    row.total = row.top == kHidden ? 0 : 1;
    std::fill_n(sums_[r], sums_.stride, 0);
    WidenRow(problem_.dtype,
             Address(problem_.q, problem_.dtype, sequence_.first_query + row.query, row.head),
             problem_.head_dim, queries_[r]);
  }

  // Rows of k or v as floats padded to whole vectors. Many rows read them many times, and do so
  // from a copy even of floats, since a stride of a power of two would crowd a few cache sets.
  Matrix<const float> LoadRows(const HeadTensor<const void*>& tensor, size_t dim, int64_t first_key,
                               int64_t end_key, float* room) const {
    const auto address = [&](int64_t key) {
      return Address(tensor, problem_.dtype, sequence_.first_key + key, block_.kv_head);
    };
    if (few_rows_ && problem_.dtype == DType::kFloat32 && dim % kLanes == 0) {
      return {static_cast<const float*>(address(first_key)), tensor.token_stride};
    }
    const Matrix<float> copy = Padded(room, dim);
    for (int64_t key = first_key; key < end_key; ++key) {
      if (key + kPrefetchKeys < sequence_.keys) {
        PrefetchRow(address(key + kPrefetchKeys), dim * SizeOf(problem_.dtype));
      }
      WidenRow(problem_.dtype, address(key), dim, copy[key - first_key]);
    }
    return copy.AsConst();
  }

  Tile LoadFromTensors(int64_t first_key, int64_t end_key) const {
    return {first_key, end_key,
            LoadRows(problem_.k, problem_.head_dim, first_key, end_key, scratch_.keys),
            LoadRows(problem_.v, problem_.value_dim, first_key, end_key, scratch_.values)};
  }

  Tile LoadFromPages(int64_t first_key, int64_t end_key) const {
    const PageLayout& layout = pages_->layout();
    const Matrix<float> keys = Padded(scratch_.keys, layout.head_dim);
    const Matrix<float> values = Padded(scratch_.values, layout.value_dim);
    for (int64_t key = first_key; key < end_key;) {
      const std::byte* key_row = pages_->Key(key, block_.kv_head);
      const std::byte* value_row = pages_->Value(key, block_.kv_head);
      const int64_t page_end = (key / layout.page_tokens + 1) * layout.page_tokens;
      for (; key < std::min(page_end, end_key); ++key) {
        WidenRow(layout.dtype, key_row, layout.head_dim, keys[key - first_key]);
        WidenRow(layout.dtype, value_row, layout.value_dim, values[key - first_key]);
        key_row += layout.key_row_bytes;
        value_row += layout.value_row_bytes;
      }
    }
    return {first_key, end_key, keys.AsConst(), values.AsConst()};
  }

  Tile LoadTile(int64_t first_key, int64_t end_key) {
    Tile tile =
        pages_ != nullptr ? LoadFromPages(first_key, end_key) : LoadFromTensors(first_key, end_key);
    if (!few_rows_) {
      const Matrix<float> by_dim = {scratch_.keys_by_dim, kTileKeys};
      Transpose(tile.keys, end_key - first_key, queries_.stride, by_dim);
      tile.keys = by_dim.AsConst();
    }
    return tile;
  }

  void AttendStrip(size_t first_row, size_t rows, const Tile& tile) {
    // The strip takes the part of the tile that any of its rows sees, from a whole vector on.
    Row* const strip = scratch_.rows + first_row;
    const int64_t first_seen = std::max(tile.first_key, strip[0].first_key);
    const int64_t end_key = std::min(tile.end_key, strip[rows - 1].end_key);
    if (first_seen >= end_key) return;
    const size_t skipped = hwy::RoundDownTo(first_seen - tile.first_key, kLanes);
    const int64_t first_key = tile.first_key + static_cast<int64_t>(skipped);
    const size_t keys = end_key - first_key;

    const Matrix<const float> queries = queries_.From(first_row, 0).AsConst();
    const Matrix<float> scores = {scratch_.scores, kTileKeys};
    if (few_rows_) {
      DotProducts(queries, rows, tile.keys.From(skipped, 0), keys, queries.stride, scores);
    } else {
      Multiply({.a = queries,
                .b = tile.keys.From(0, skipped),
                .c = scores,
                .rows = rows,
                .depth = static_cast<size_t>(problem_.head_dim),
                .columns = PadToVectors(keys)});
    }

    float keep[kStripRows];
    for (size_t r = 0; r < rows; ++r) {
      FinishScores(problem_, sequence_.batch_index, strip[r], {scores[r], first_key, keys});
    }
    for (size_t r = 0; r < rows; ++r) keep[r] = Weigh(strip[r], {scores[r], first_key, keys});

    Multiply({.a = scores.AsConst(),
              .b = tile.values.From(skipped, 0),
              .c = sums_.From(first_row, 0),
              .rows = rows,
              .depth = keys,
              .columns = static_cast<size_t>(sums_.stride),
              .keep = keep});
  }

  void FinishRow(size_t r) {
    const FloatTag d;
    const Row& row = scratch_.rows[r];
    const Floats total = hn::Set(d, row.total);
    for (float* sum = sums_[r]; sum < sums_[r + 1]; sum += kLanes) {
      const Floats mean = hn::Div(hn::LoadU(d, sum), total);
      const Floats value = hn::Mul(mean, hn::Set(d, problem_.value_scale));
      hn::StoreU(hn::IfThenZeroElse(hn::Eq(total, hn::Zero(d)), value), d, sum);
    }
    const int64_t token = sequence_.first_query + row.query;
    NarrowRow(problem_.out_dtype(), sums_[r], problem_.value_dim, problem_.round_mode,
              Address(problem_.out, problem_.out_dtype(), token, row.head));
    if (problem_.lse != nullptr) {
      const int64_t head = sequence_.batch_index * problem_.heads + row.head;
      problem_.lse[head * problem_.queries + token] = row.top + std::log(row.total);
    }
  }

  const AttentionProblem& problem_;
  const Block& block_;
  const Sequence& sequence_;
  const Pages* const pages_;
  Scratch& scratch_;
  const bool few_rows_;
  const Matrix<float> queries_;
  const Matrix<float> sums_;
};

void RunBlockPass(const AttentionProblem& problem, const Block& block, const Pages* pages,
                  Scratch& scratch) {
  BlockPass(problem, block, pages, scratch).Run();
}

}  // namespace
}  // namespace sidewarp::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sidewarp::kernels::cpu {

HWY_EXPORT(RunBlockPass);

void AttendBlock(const AttentionProblem& problem, const Block& block, const Pages* pages,
                 Scratch& scratch) {
  HWY_DYNAMIC_DISPATCH(RunBlockPass)(problem, block, pages, scratch);
}

}  // namespace sidewarp::kernels::cpu
#endif
