#include "client/cpp/cluster/shard_plan.h"

#include <algorithm>
#include <cmath>
#include <memory>
#include <numeric>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "client/cpp/cluster/failures.h"
#include "client/cpp/cluster/placement.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::internal {
namespace {

constexpr size_t kWindowBytes = size_t{1} << 20;

// What a server would refuse, as far as splitting depends on it.
absl::Status CheckSplittable(std::span<const TableSpec> tables) {
  if (tables.empty()) return Invalid("tables is empty; a model needs at least one");
  absl::flat_hash_set<std::string_view> names;
  for (const TableSpec& table : tables) {
    const std::string field = absl::StrCat("table ", Quoted(table.name));
    if (!names.insert(table.name).second) return Invalid(field, " is listed twice");
    if (!StreamBytesOf(table)) {
      return Invalid(field, " is ", NameOf(table.dtype), " ",
                     ShapeText(Shape{table.rows, table.dim}),
                     "; it must be [rows, dim] of floats, or name the format of its packed rows");
    }
    if (table.keyed && table.capacity != 0 && table.capacity < table.rows) {
      return Invalid(field, ": capacity is ", table.capacity, "; it must be at least its ",
                     table.rows, " rows");
    }
  }
  return absl::OkStatus();
}

double StoredBytesOf(const TableSpec& table) {
  const RowFormat format = table.store_as.value_or(*FormatOf(table));
  return static_cast<double>(std::max(table.rows, table.capacity)) *
         static_cast<double>(RowBytes(format, table.dim));
}

// Reads chosen items of a section as if they followed one another. They rise, and are read in
// order, so a window saves a read for each.
class Gatherer {
 public:
  Gatherer(ByteReader section, size_t section_bytes, size_t item_bytes,
           std::shared_ptr<const std::vector<int64_t>> chosen)
      : section_(std::move(section)),
        section_bytes_(section_bytes),
        item_bytes_(item_bytes),
        chosen_(std::move(chosen)) {}

  absl::Status operator()(size_t offset, std::span<std::byte> into) {
    while (!into.empty()) {
      const size_t within = offset % item_bytes_;
      const size_t at = (*chosen_)[offset / item_bytes_] * item_bytes_ + within;
      if (at < window_at_ || at >= window_at_ + window_.size()) {
        window_at_ = at;
        window_.resize(std::min(kWindowBytes, section_bytes_ - at));
        SW_RETURN_IF_ERROR(section_(at, window_));
      }
      const size_t size =
          std::min({into.size(), item_bytes_ - within, window_at_ + window_.size() - at});
      std::copy_n(&window_[at - window_at_], size, into.begin());
      offset += size;
      into = into.subspan(size);
    }
    if (offset == chosen_->size() * item_bytes_) window_ = std::vector<std::byte>();
    return absl::OkStatus();
  }

 private:
  ByteReader section_;
  size_t section_bytes_;
  size_t item_bytes_;
  std::shared_ptr<const std::vector<int64_t>> chosen_;
  std::vector<std::byte> window_;
  size_t window_at_ = 0;
};

ByteReader From(ByteReader reader, size_t start) {
  return [reader = std::move(reader), start](size_t offset, std::span<std::byte> into) {
    return reader(start + offset, into);
  };
}

absl::StatusOr<std::vector<int64_t>> RowsOfKeysOn(const Shard& shard, const TableSource& table) {
  constexpr int64_t kKeysAtOnce = kWindowBytes / sizeof(int64_t);
  std::vector<int64_t> rows;
  std::vector<int64_t> keys;
  for (int64_t first = 0; first < table.spec.rows; first += kKeysAtOnce) {
    keys.resize(std::min(kKeysAtOnce, table.spec.rows - first));
    SW_RETURN_IF_ERROR(
        table.keys(first * sizeof(int64_t), std::as_writable_bytes(std::span(keys))));
    for (int64_t i = 0; i < std::ssize(keys); ++i) {
      if (ShardOfKey(keys[i], shard.count) == shard.index) rows.push_back(first + i);
    }
  }
  return rows;
}

// New keys do not fall evenly, so a shard gets its share of the room and six standard deviations.
int64_t SpareKeysOfShard(const TableSpec& table, int count) {
  const int64_t spare = std::max<int64_t>(table.capacity - table.rows, 0);
  const int64_t share = RowsPerShard(spare, count);
  return std::min(spare, share + 6 * static_cast<int64_t>(std::sqrt(share) + 1));
}

absl::Status CutToShard(const Shard& shard, TableSource& table) {
  TableSpec& spec = table.spec;
  if (spec.cache_rows > 0) spec.cache_rows = RowsPerShard(*spec.cache_rows, shard.count);
  const size_t row_bytes =
      spec.row_bytes != 0 ? spec.row_bytes : RowBytes(*FormatOf(spec), spec.dim);
  const std::pair<ByteReader*, size_t> sections[] = {
      {&table.keys, sizeof(int64_t)}, {&table.rows, row_bytes}, {&table.moments, sizeof(float)}};
  if (!spec.keyed) {
    const int64_t first = FirstRowOf(shard.index, spec.rows, shard.count);
    for (const auto& [reader, item_bytes] : sections) *reader = From(*reader, first * item_bytes);
    spec.rows = FirstRowOf(shard.index + 1, spec.rows, shard.count) - first;
    return absl::OkStatus();
  }
  SW_ASSIGN_OR_RETURN(std::vector<int64_t> rows, RowsOfKeysOn(shard, table));
  const auto chosen = std::make_shared<const std::vector<int64_t>>(std::move(rows));
  for (const auto& [reader, item_bytes] : sections) {
    *reader = Gatherer(*reader, spec.rows * item_bytes, item_bytes, chosen);
  }
  spec.capacity = std::ssize(*chosen) + SpareKeysOfShard(spec, shard.count);
  spec.rows = std::ssize(*chosen);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<ShardedTable>> PlanShards(std::span<const TableSpec> tables, ShardBy by,
                                                     int count) {
  SW_RETURN_IF_ERROR(CheckSplittable(tables));
  std::vector<ShardedTable> plan;
  double total = 0;
  for (const TableSpec& table : tables) {
    plan.push_back(
        {.name = table.name, .rows = table.rows, .dim = table.dim, .keyed = table.keyed});
    total += StoredBytesOf(table);
  }
  std::vector<size_t> order(tables.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(),
                           [&](size_t i) { return StoredBytesOf(tables[i]); });
  std::vector<double> loads(count);  // Split tables weigh the same on all, and so do not count.
  for (const size_t i : order) {
    const double bytes = StoredBytesOf(tables[i]);
    if (by == ShardBy::kRows || (by == ShardBy::kAuto && bytes * count > total)) continue;
    const auto lightest = std::ranges::min_element(loads);
    *lightest += bytes;
    plan[i].shard = static_cast<int>(lightest - loads.begin());
  }
  return plan;
}

absl::StatusOr<std::vector<TableSource>> SourcesOfShard(std::span<const TableSpec> tables,
                                                        const Client::TableReader& read,
                                                        const Shard& shard) {
  std::vector<TableSource> sources;
  for (size_t i = 0; i < tables.size(); ++i) {
    const std::optional<int> holder = shard.tables[i].shard;
    if (holder && holder != shard.index) continue;
    const ByteReader all = [&read, i](size_t offset, std::span<std::byte> into) {
      return read(i, offset, into);
    };
    const TableBytes sizes = *StreamBytesOf(tables[i]);
    sources.push_back({.spec = tables[i],
                       .keys = all,
                       .rows = From(all, sizes.keys),
                       .moments = From(all, sizes.keys + sizes.rows)});
    if (!holder) SW_RETURN_IF_ERROR(CutToShard(shard, sources.back()));
  }
  return sources;
}

}  // namespace sidewarp::internal
