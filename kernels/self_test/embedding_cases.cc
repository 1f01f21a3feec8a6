#include <algorithm>
#include <memory>
#include <numeric>

#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "kernels/key_map.h"
#include "kernels/row_codec.h"
#include "kernels/self_test/case.h"

namespace sidewarp::kernels::self_test {
namespace {

constexpr int64_t kRows = 4096;  // And as many ids.
constexpr int32_t kDim = 128;
constexpr int64_t kBags = 128;
constexpr int64_t kKeyFactor = 1'000'000'007;  // Row r of a keyed table has r times this.

struct TableKind {
  RowFormat format;
  bool keyed = false;
  Side side = kDevice;
};

struct PlacedTable {
  TableView In(const Copy& copy) const {
    TableView placed = view;
    placed.rows = copy.At(rows);
    if (slots.bytes > 0) placed.keys.slots = copy.At<KeySlot>(slots);
    return placed;
  }

  TableView view;
  Place rows;
  Place slots;
};

std::vector<std::byte> RandomRows(RowFormat format, Case& made) {
  std::vector<std::byte> rows(kRows * RowBytes(format, kDim));
  CHECK_OK(EncodeRows(made.RandomFloats(kRows * kDim), format, kDim, rows.data()));
  return rows;
}

PlacedTable AddTable(TableKind kind, Case& made) {
  PlacedTable table = {.view = {.row_count = kRows, .dim = kDim, .format = kind.format},
                       .rows = made.Add(RandomRows(kind.format, made), kind.side)};
  table.view.in_host_memory = kind.side == kHost;
  if (kind.keyed) {
    KeyMap keys(kRows);
    for (int64_t row = 0; row < kRows; ++row) keys.Insert(row * kKeyFactor, row);
    table.view.keys = keys.ViewAt(nullptr);
    table.slots = made.Add(std::as_bytes(keys.slots()));
  }
  return table;
}

// Each row once, so that no cache flatters the speed.
std::vector<int64_t> EveryRow(Case& made) {
  std::vector<int64_t> rows(kRows);
  std::iota(rows.begin(), rows.end(), 0);
  std::ranges::shuffle(rows, made.random);
  return rows;
}

// Adds bags of `ids` and a report to `made`, and returns what gives a copy's problem. Bags grow
// from empty to long, and one id is in no table.
auto AddBags(const PlacedTable& table, std::vector<int64_t> ids, Case& made) {
  const auto offsets = std::make_shared<std::vector<int64_t>>();
  for (int64_t bag = 0; bag <= kBags; ++bag) {
    offsets->push_back(kRows * bag * bag * bag / (kBags * kBags * kBags));
  }
  ids[kRows / 3] = -5;
  const Place id_place = made.Add(ids), offset_place = made.Add(*offsets);
  const Place report = made.Add(std::vector<LookupReport>(1), kHost);
  made.outputs.push_back({report, DType::kInt64, 0});
  return [=](const Copy& copy, LookupFeature& feature) {
    feature.table = table.In(copy);
    return LookupProblem{.features = {&feature, 1},
                         .batch = kBags,
                         .offsets = copy.At<int64_t>(offset_place),
                         .host_offsets = *offsets,
                         .ids = copy.At(id_place),
                         .id_count = kRows,
                         .report = copy.At<LookupReport>(report)};
  };
}

Case Lookup(TableKind kind) {
  Case made = {.name = absl::StrCat("lookup ", NameOf(kind.format), kind.keyed ? ", keyed" : "",
                                    kind.side == kHost ? ", in host memory" : ""),
               .work = 1e-9 * static_cast<double>(kRows * RowBytes(kind.format, kDim)),
               .unit = "GB/s"};
  std::vector<int64_t> ids = EveryRow(made);
  for (int64_t& id : ids) id *= kind.keyed ? kKeyFactor : 1;
  const auto problem_of = AddBags(AddTable(kind, made), ids, made);
  const Place out = made.AddOutput(kBags * kDim, DType::kFloat32, 1e-4F);
  made.prepare = [=](Device& device, std::span<const Copy> copies) {
    std::vector<LookupFeature> features(copies.size());
    std::vector<LookupProblem> problems(copies.size());
    for (size_t i = 0; i < copies.size(); ++i) {
      problems[i] = problem_of(copies[i], features[i]);
      problems[i].out = copies[i].At(out);
    }
    return LaunchOf(device.lookup(), std::move(problems), std::move(features));
  };
  return made;
}

Case Update(RowFormat format, float tolerance) {
  Case made = {.name = absl::StrCat("update ", NameOf(format), ", ", kRows, " ids a step"),
               .work = 1e-6 * kRows,
               .unit = "M ids/s"};
  // A few rows have hundreds of gradients, and most have one or none.
  std::vector<int64_t> ids = EveryRow(made);
  for (int64_t& id : ids) id = id * id * id * id / (kRows * kRows * kRows);
  const PlacedTable table = AddTable({format}, made);
  const auto lookup_of = AddBags(table, ids, made);
  const Place grads = made.Add(made.RandomFloats(kBags * kDim));
  const Place moments = made.Add(std::vector<float>(kRows, 0.5F));
  made.outputs.push_back({table.rows, FloatTypeOf(format), tolerance});
  made.outputs.push_back({moments, DType::kFloat32, 1e-4F});

  made.prepare = [=](Device& device, std::span<const Copy> copies) -> absl::StatusOr<Launch> {
    std::vector<LookupFeature> features(copies.size());
    std::vector<UpdateTarget> targets(copies.size());
    std::vector<UpdateProblem> problems(copies.size());
    std::vector<Allocation> memory;
    for (size_t i = 0; i < copies.size(); ++i) {
      targets[i].moments = copies[i].At<float>(moments);
      UpdateProblem& problem = problems[i] = {.lookup = lookup_of(copies[i], features[i]),
                                              .grads = copies[i].At(grads),
                                              .learning_rate = 0.25F,
                                              .skip_bad_ids = true,
                                              .targets = {&targets[i], 1}};
      SW_RETURN_IF_ERROR(device.update().Check(problem));
      const UpdateMemory needed = device.update().MemoryOf(problem);
      SW_ASSIGN_OR_RETURN(memory.emplace_back(), device.Allocate(needed.sorted_bytes + 1));
      problem.sorted = memory.back().data();
      SW_ASSIGN_OR_RETURN(memory.emplace_back(), device.Allocate(needed.scratch_bytes + 1));
      problem.scratch = memory.back().data();
    }
    return LaunchOf(device.update(), std::move(problems), std::move(features), std::move(targets),
                    std::move(memory));
  };
  return made;
}

// Writes rows under new keys, and then finds those keys.
Case Upsert() {
  Case made = {.name = absl::StrCat("upsert float16, keyed, ", kRows, " rows a call"),
               .work = 1e-6 * kRows,
               .unit = "M rows/s"};
  const KeyMap empty(kRows);
  PlacedTable table = AddTable({RowFormat::kFloat16}, made);
  table.view.keys = empty.ViewAt(nullptr);
  table.slots = made.Add(std::as_bytes(empty.slots()));
  made.outputs.push_back({table.rows, DType::kFloat16, 0});
  const Place rows = made.Add(EveryRow(made)), keys = made.Add(EveryRow(made));
  const Place data = made.Add(RandomRows(RowFormat::kFloat16, made));
  const Place found = made.AddOutput(kRows, DType::kInt64, 0);
  made.prepare = [=](Device& device, std::span<const Copy> copies) {
    std::vector<RowsProblem> problems;
    for (const Copy& copy : copies) {
      RowsProblem problem = {.table = table.In(copy),
                             .count = kRows,
                             .rows = copy.At<int64_t>(rows),
                             .keys = copy.At<int64_t>(keys),
                             .data = copy.At(data)};
      problems.push_back(problem);
      problem.action = RowsAction::kFindKeys;
      problem.rows = copy.At<int64_t>(found);
      problems.push_back(problem);
    }
    return LaunchOf(device.rows(), std::move(problems));
  };
  return made;
}

}  // namespace

std::vector<Case> EmbeddingCases() {
  std::vector<Case> cases;
  for (const RowFormat format : kRowFormats) cases.push_back(Lookup({format}));
  cases.push_back(Lookup({.format = RowFormat::kFloat16, .keyed = true}));
  cases.push_back(Lookup({.format = RowFormat::kFloat16, .side = kHost}));
  cases.push_back(Update(RowFormat::kFloat32, 1e-4F));
  cases.push_back(Update(RowFormat::kFloat16, 2e-3F));
  cases.push_back(Upsert());
  return cases;
}

}  // namespace sidewarp::kernels::self_test
