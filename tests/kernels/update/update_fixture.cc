#include "tests/kernels/update/update_fixture.h"

#include <algorithm>
#include <map>

#include "kernels/key_map.h"
#include "sidewarp/narrow_float.h"
#include "tests/kernels/update/emulated_backend.h"

namespace sidewarp::kernels::update_test {
namespace {

template <class Problem>
std::vector<const Problem*> PointersTo(const std::vector<Problem>& problems) {
  std::vector<const Problem*> pointers(problems.size());
  for (size_t i = 0; i < problems.size(); ++i) pointers[i] = &problems[i];
  return pointers;
}

// The way of each row that the tests put in a cache: every other one, as far as there is room.
int WayOf(const RowCacheView& cache, int64_t row) {
  const int64_t place = row / cache.set_count;
  return place % 2 == 0 && place / 2 < RowCacheView::kWays ? static_cast<int>(place / 2) + 1 : 0;
}

}  // namespace

void WritesTest::SetUp() {
  DeviceTest::SetUp();
  if (IsSkipped()) return;
  runner_.emplace(BlockingRunner::Create(device()).value());
  emulated_update_ = wave::update::MakeUpdate(testing::EmulatedUpdateBackend());
  emulated_rows_ = wave::update::MakeRows(testing::EmulatedUpdateBackend());
}

RowCache* WritesTest::MakeCache(const TableView& view, const TableState& table) {
  RowCache& cache = *caches_.emplace_back(RowCache::Create(device(), view, 40).value());
  const std::unique_ptr<Stream> stream = device().CreateStream().value();
  const int64_t size = view.row_bytes();
  for (int64_t row = 0; row < view.row_count; ++row) {
    const int way = WayOf(cache.view(), row);
    if (way == 0) continue;
    const CacheEntry entry = {.way = static_cast<uint8_t>(way)};
    CHECK_OK(stream->Copy(&EntryOf(cache.view(), row), &entry, sizeof(entry)));
    CHECK_OK(stream->Copy(CopyIn(cache.view(), row, way, size), &table.bytes[row * size], size));
    CHECK_OK(stream->Synchronize());
  }
  return &cache;
}

PlacedTables WritesTest::Place(const Tables& tables) {
  PlacedTables placed = {tables};
  for (const TableState& table : tables) {
    TableView view = {.rows = table.in_host_memory ? Share(table.bytes) : Upload(table.bytes),
                      .row_count = table.rows(),
                      .dim = table.dim,
                      .format = table.format};
    if (!table.keys.empty()) {
      KeyMap map(table.rows());
      for (int64_t row = 0; row < table.rows(); ++row) map.Insert(table.keys[row], row);
      view.keys = map.ViewAt(Upload(std::vector(map.slots().begin(), map.slots().end())));
    }
    if (table.in_host_memory && GetParam() != "cpu") view.cache = MakeCache(view, table);
    placed.tables.push_back({view, Upload(table.moments)});
  }
  return placed;
}

Tables WritesTest::ReadBack(const PlacedTables& placed) {
  Tables tables = placed.original;
  for (size_t i = 0; i < tables.size(); ++i) {
    const auto& [view, moments] = placed.tables[i];
    TableState& table = tables[i];
    table.bytes = Download(static_cast<const std::byte*>(view.rows), table.bytes.size());
    table.moments = Download(moments, table.moments.size());
    if (view.cache == nullptr) continue;

    const RowCacheView& cache = view.cache->view();
    const int64_t size = view.row_bytes();
    const std::vector<std::byte> copies = Download(cache.copies, view.cache->capacity() * size);
    for (int64_t row = 0; row < view.row_count; ++row) {
      if (WayOf(cache, row) == 0) continue;
      const int64_t at = CopyIn(cache, row, WayOf(cache, row), size) - cache.copies;
      EXPECT_EQ(std::memcmp(&copies[at], &table.bytes[row * size], size), 0) << "cached " << row;
    }
  }
  return tables;
}

UpdateProblem WritesTest::Prepare(const PlacedTables& placed, const UpdateCase& update) {
  std::vector<LookupFeature>& features = features_.emplace_back();
  std::vector<UpdateTarget>& targets = targets_.emplace_back();
  for (const CaseFeature& feature : update.features) {
    features.push_back({placed.tables[feature.table].view, feature.pooling, feature.shared});
    targets.push_back({.moments = placed.tables[feature.table].moments});
  }
  UpdateProblem problem = {.lookup = {.features = features,
                                      .batch = update.batch,
                                      .host_offsets = update.offsets,
                                      .id_dtype = update.id_dtype,
                                      .id_count = std::ssize(update.ids),
                                      .padding_id = update.padding_id},
                           .grads_dtype = update.grads_dtype,
                           .optimizer = update.optimizer,
                           .learning_rate = update.learning_rate,
                           .epsilon = update.epsilon,
                           .seed = update.seed,
                           .skip_bad_ids = update.skip_bad_ids};
  const UpdateMemory memory = update_kernel().MemoryOf(problem);
  problem.sorted = Stale(memory.sorted_bytes);
  problem.scratch = Stale(memory.scratch_bytes);
  problem.grads = Upload(EncodeFloats(update.grads, update.grads_dtype));
  problem.targets = targets;

  LookupProblem& lookup = problem.lookup;
  lookup.offsets = Upload(update.offsets);
  if (update.id_dtype == DType::kInt64) {
    lookup.ids = Upload(update.ids);
  } else {
    lookup.ids = Upload(std::vector<int32_t>(update.ids.begin(), update.ids.end()));
  }
  if (!update.weights.empty()) lookup.weights = Upload(update.weights);
  lookup.report = Share(std::vector<LookupReport>(1));
  return problem;
}

std::vector<RowsProblem> WritesTest::Stage(UpdateProblem& problem, const UpdateCase& update) {
  std::vector<UpdateTarget>& targets =
      targets_.emplace_back(problem.targets.begin(), problem.targets.end());
  problem.targets = targets;
  problem.staged = true;
  std::vector<RowsProblem> writes;
  std::map<size_t, StagedRows> of_table;
  for (size_t i = 0; i < targets.size(); ++i) {
    StagedRows& staged = of_table[update.features[i].table];
    if (staged.count == nullptr) {
      const TableView& table = problem.lookup.features[i].table;
      const int64_t room = MostChangedRows(problem.lookup, i);
      const bool adagrad = update.optimizer == Optimizer::kRowwiseAdagrad;
      staged = {.count = Share(std::vector<int64_t>{-7}),
                .rows = Upload(std::vector<int64_t>(room)),
                .data = Stale(room * table.row_bytes()),
                .moments = adagrad ? Upload(std::vector<float>(room)) : nullptr};
      writes.push_back({.table = table,
                        .table_moments = targets[i].moments,
                        .count = room,
                        .rows = staged.rows,
                        .data = staged.data,
                        .moments = staged.moments});
    }
    targets[i].staged = staged;
  }
  return writes;
}

void WritesTest::Run(const std::vector<UpdateProblem>& problems) {
  CHECK_OK(runner_->Run<UpdateProblem>(update_kernel(), PointersTo(problems)));
}

void WritesTest::RunRows(const std::vector<RowsProblem>& problems) {
  CHECK_OK(runner_->Run<RowsProblem>(emulated() ? *emulated_rows_ : device().rows(),
                                     PointersTo(problems)));
}

}  // namespace sidewarp::kernels::update_test
