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
// They read a tile only once or twice, so a copy of it had better fit the first-level cache.
constexpr int64_t kTileKeysOfFewRows = 32;

// A run of keys and their values, as floats.
struct Tile {
  int64_t first_key;
  int64_t end_key;
  Matrix<const float> keys;  // [key, dim] for few rows, otherwise [dim, key].
  Matrix<const float> values;
};

class BlockPass {
 public:
  BlockPass(const BlockInput& input, Scratch& scratch)
      : problem_(input.problem),
        block_(input.block),
        sequence_(block_.sequence),
        pages_(input.pages),
        scratch_(scratch),
        parts_(problem_, block_),
        few_rows_(block_.rows <= kFewRows),
        queries_(Padded(scratch.queries, problem_.head_dim)),
        sums_(Padded(scratch.sums, problem_.value_dim)) {}

  void AttendWhole() {
    StartRows(/*with_sinks=*/true);
    AttendTo(parts_[0]);
    for (size_t r = 0; r < block_.rows; ++r) FinishRow(r);
  }

  void AttendPart(size_t part, PartResults& results) {
    StartRows(/*with_sinks=*/false);
    AttendTo(parts_[part]);
    const size_t first = part * block_.rows;
    std::copy(sums_[0], sums_[block_.rows], Padded(results.sums, problem_.value_dim)[first]);
    for (size_t r = 0; r < block_.rows; ++r) {
      results.tops[first + r] = scratch_.rows[r].top;
      results.totals[first + r] = scratch_.rows[r].total;
    }
  }

  void MergeParts(const PartResults& results) {
    StartRows(/*with_sinks=*/true);
    for (size_t r = 0; r < block_.rows; ++r) {
      MergeRow(r, results);
      FinishRow(r);
    }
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

  void StartRows(bool with_sinks) {
    for (size_t r = 0; r < block_.rows; ++r) {
      const RowPlace place = PlaceOfRow(problem_, block_, r);
      // A sink is a first key whose value is zero.
      const float top = with_sinks && problem_.sinks ? (*problem_.sinks)[place.head] : kHidden;
      scratch_.rows[r] = {place, top, top == kHidden ? 0.0f : 1.0f};
    }
    std::fill(sums_[0], sums_[block_.rows], 0);
  }

  void AttendTo(KeyRange keys) {
    for (size_t r = 0; r < block_.rows; ++r) {
      const Row& row = scratch_.rows[r];
      WidenRow(problem_.dtype,
               Address(problem_.q, problem_.dtype, sequence_.first_query + row.query, row.head),
               problem_.head_dim, queries_[r]);
    }
    const int64_t tile_keys =
        few_rows_ && !ReadsInPlace(problem_.head_dim) ? kTileKeysOfFewRows : int64_t{kTileKeys};
    for (int64_t key = keys.first; key < keys.end; key += tile_keys) {
      const Tile tile = LoadTile(key, std::min(key + tile_keys, keys.end));
      for (size_t r = 0; r < block_.rows; r += kStripRows) {
        AttendStrip(r, std::min(kStripRows, block_.rows - r), tile);
      }
    }
  }

  // Many rows read keys and values many times, and do so from a copy even of floats, since a stride
  // of a power of two would crowd a few cache sets.
  bool ReadsInPlace(size_t dim) const {
    return few_rows_ && pages_ == nullptr && problem_.dtype == DType::kFloat32 && dim % kLanes == 0;
  }

  // Rows of k or v as floats padded to whole vectors.
  Matrix<const float> LoadRows(const HeadTensor<const void*>& tensor, size_t dim, int64_t first_key,
                               int64_t end_key, float* room) const {
    const void* first =
        Address(tensor, problem_.dtype, sequence_.first_key + first_key, block_.kv_head);
    if (ReadsInPlace(dim)) {
      return {static_cast<const float*>(first), tensor.token_stride};
    }
    WidenRows({problem_.dtype, first, static_cast<size_t>(end_key - first_key), dim,
               tensor.token_stride * static_cast<ptrdiff_t>(SizeOf(problem_.dtype))},
              room);
    return Padded(room, dim).AsConst();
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
      const int64_t run_end =
          std::min((key / layout.page_tokens + 1) * layout.page_tokens, end_key);
      const auto widen = [&](const std::byte* first, size_t dim, ptrdiff_t row_bytes, float* to) {
        WidenRows({layout.dtype, first, static_cast<size_t>(run_end - key), dim, row_bytes}, to);
      };
      widen(pages_->Key(key, block_.kv_head), layout.head_dim, layout.key_row_bytes,
            keys[key - first_key]);
      widen(pages_->Value(key, block_.kv_head), layout.value_dim, layout.value_row_bytes,
            values[key - first_key]);
      key = run_end;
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
    const int64_t first_seen = std::max(tile.first_key, strip[0].window.first);
    const int64_t end_key = std::min(tile.end_key, strip[rows - 1].window.end);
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
    Weigh({strip, rows}, scores, keys, keep);

    Multiply({.a = scores.AsConst(),
              .b = tile.values.From(skipped, 0),
              .c = sums_.From(first_row, 0),
              .rows = rows,
              .depth = keys,
              .columns = static_cast<size_t>(sums_.stride),
              .keep = keep});
  }

  // A part counts as a key whose score is its top, and whose value is its sums and its total.
  void MergeRow(size_t r, const PartResults& results) {
    static_assert(KeyParts::kMaxCount % kLanes == 0);
    const size_t count = parts_.count();
    float weights[KeyParts::kMaxCount];
    std::ranges::fill(weights, kHidden);
    for (size_t p = 0; p < count; ++p) weights[p] = results.tops[p * block_.rows + r];
    Row& row = scratch_.rows[r];
    const float sink_total = row.total;
    float keep;
    Weigh<1>({&row, 1}, {weights, 0}, count, &keep);
    row.total = sink_total * keep;
    for (size_t p = 0; p < count; ++p)
      row.total += weights[p] * results.totals[p * block_.rows + r];
    Multiply({.a = {weights, 0},
              .b = {results.sums + r * sums_.stride, sums_[block_.rows] - sums_[0]},
              .c = sums_.From(r, 0),
              .rows = 1,
              .depth = count,
              .columns = static_cast<size_t>(sums_.stride)});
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
  const KeyParts parts_;
  const bool few_rows_;
  const Matrix<float> queries_;
  const Matrix<float> sums_;
};

void RunWhole(const BlockInput& input, Scratch& scratch) {
  BlockPass(input, scratch).AttendWhole();
}

void RunPart(const BlockInput& input, size_t part, Scratch& scratch, PartResults& results) {
  BlockPass(input, scratch).AttendPart(part, results);
}

void RunMerge(const BlockInput& input, const PartResults& results, Scratch& scratch) {
  BlockPass(input, scratch).MergeParts(results);
}

}  // namespace
}  // namespace sidewarp::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sidewarp::kernels::cpu {

HWY_EXPORT(RunWhole);
HWY_EXPORT(RunPart);
HWY_EXPORT(RunMerge);

void AttendWhole(const BlockInput& input, Scratch& scratch) {
  HWY_DYNAMIC_DISPATCH(RunWhole)(input, scratch);
}

void AttendPart(const BlockInput& input, size_t part, Scratch& scratch, PartResults& results) {
  HWY_DYNAMIC_DISPATCH(RunPart)(input, part, scratch, results);
}

void MergeParts(const BlockInput& input, const PartResults& results, Scratch& scratch) {
  HWY_DYNAMIC_DISPATCH(RunMerge)(input, results, scratch);
}

}  // namespace sidewarp::kernels::cpu
#endif
