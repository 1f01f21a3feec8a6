#include "server/embedding/recovery.h"

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include "absl/log/log.h"
#include "server/base/errors.h"
#include "server/embedding/lone_launch.h"
#include "server/embedding/model_builder.h"
#include "server/embedding/model_memory.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::server::embedding {
namespace {

using StoredVersionPtr = std::shared_ptr<storage::StoredVersion>;

TableSpec SpecOf(const storage::StoredTable& table) {
  return {.name = table.name,
          .dtype = DType{},
          .rows = table.rows,
          .dim = table.dim,
          .format = RowFormatNamed(table.format),
          .keyed = table.keyed,
          .capacity = table.capacity,
          .in_host_memory = table.in_host_memory,
          .cache_rows = table.cache_rows,
          .has_moments = table.has_moments};
}

absl::Status Replay(const storage::Change& change, Model& model, ModelStore& store,
                    Staging& staging) {
  if (change.rows.empty()) return absl::OkStatus();
  Table& table = model.tables[change.table];
  const size_t values_at = Arena::RoundUp(change.rows.size_bytes());
  SW_ASSIGN_OR_RETURN(std::byte* const pinned, staging.Pinned(values_at + change.values.size()));
  std::ranges::copy(std::as_bytes(change.rows), pinned);
  std::byte* const values = pinned + values_at;
  std::ranges::copy(change.values, values);

  kernels::RowsProblem problem = {.table = table.view,
                                  .count = std::ssize(change.rows),
                                  .rows = reinterpret_cast<int64_t*>(pinned)};
  switch (change.column) {
    case storage::Column::kKeys:
      problem.keys = reinterpret_cast<int64_t*>(values);
      table.rows = std::max<int64_t>(table.rows, std::ranges::max(change.rows) + 1);
      break;
    case storage::Column::kRows:
      problem.data = values;
      break;
    case storage::Column::kMoments:
      SW_RETURN_IF_ERROR(EnsureMoments(model, table, store));
      problem.table_moments = table.moments;
      problem.moments = reinterpret_cast<float*>(values);
  }
  SW_RETURN_IF_ERROR(CheckRowsProblems(*model.member, {&problem, 1}));
  return LoneLaunch{.member = *model.member}.Run({&problem, 1});
}

absl::StatusOr<std::shared_ptr<Model>> ReadVersion(const storage::StoredModel& stored,
                                                   const StoredVersionPtr& version,
                                                   ModelStore& store) {
  LoadRequest request = {.model = stored.name, .shard = version->shard(), .stored = version};
  // The folder may have moved to a machine without that device.
  if (store.pool().Find(stored.device).ok()) request.device = stored.device;
  for (const storage::StoredTable& table : version->tables())
    request.tables.push_back(SpecOf(table));
  SW_ASSIGN_OR_RETURN(ModelBuilder builder, ModelBuilder::Start(request, store));
  SW_RETURN_IF_ERROR(
      version->ReadBase([&](std::span<const std::byte> bytes) { return builder.Append(bytes); }));
  SW_ASSIGN_OR_RETURN(std::shared_ptr<Model> model, std::move(builder).Finish());

  SW_ASSIGN_OR_RETURN(Staging staging, Staging::Create(*model->member->device));
  SW_RETURN_IF_ERROR(version->ReadChanges(
      [&](const storage::Change& change) { return Replay(change, *model, store, staging); }));
  SW_ASSIGN_OR_RETURN(const storage::StoredVersion::History history, version->ReadHistory());
  model->writes = history.writes;
  for (const std::string& bytes : history.tokens) {
    if (const std::optional<Token> token = TokenOf(bytes)) model->tokens.Add(*token);
  }
  return model;
}

std::shared_ptr<Model> RecoverVersion(const storage::StoredModel& stored,
                                      const StoredVersionPtr& version, ModelStore& store) {
  const std::string what =
      absl::StrCat("version ", version->number(), " of model ", Quoted(stored.name));
  absl::StatusOr<std::shared_ptr<Model>> model = ReadVersion(stored, version, store);
  if (model.ok()) {
    LOG(INFO) << what << " is back on " << (*model)->member->name() << ", with "
              << (*model)->writes.load() << " write(s)";
    return *std::move(model);
  }
  auto failed = std::make_shared<Model>();
  failed->name = stored.name;
  failed->version = version->number();
  failed->asked_device = stored.device;
  failed->shard = version->shard();
  failed->stored = version;
  failed->failure = InContext(absl::StrCat(what, " cannot be served"), model.status());
  return failed;
}

// Leaves out key maps and moments: it only orders the models.
int64_t RowBytesOnDevice(const storage::StoredVersion& version) {
  int64_t bytes = 0;
  for (const storage::StoredTable& table : version.tables()) {
    if (!table.in_host_memory) bytes += std::max(table.rows, table.capacity) * table.row_bytes;
  }
  return bytes;
}

// Loads the versions that were serving, those with the least `rank` first. The result is in the
// order of `stored`.
template <class Rank>
absl::StatusOr<std::vector<Versions>> RecoverServing(
    const std::vector<storage::StoredModel>& stored, ModelStore& store, Rank rank) {
  std::vector<size_t> order(stored.size());
  std::iota(order.begin(), order.end(), size_t{0});
  std::ranges::stable_sort(order, {}, [&](size_t i) { return rank(stored[i]); });
  std::vector<Versions> models(stored.size());
  for (const size_t i : order) {
    models[i].serving = RecoverVersion(stored[i], stored[i].serving, store);
    const absl::Status& failure = models[i].serving->failure;
    if (!failure.ok() && !absl::IsDataLoss(failure)) return failure;
  }
  return models;
}

// The folder does not say where a model was, and each goes to the device with the most room, so the
// order decides whether they fit. That of their loads repeats the old choices, unless some model
// has been dropped since.
absl::StatusOr<std::vector<Versions>> PlaceServing(const std::vector<storage::StoredModel>& stored,
                                                   ModelStore& store) {
  auto models = RecoverServing(
      stored, store, [](const storage::StoredModel& model) { return model.serving->number(); });
  if (!absl::IsResourceExhausted(models.status()) || store.pool().members().size() == 1)
    return models;
  LOG(INFO) << "the models do not fit in the order of their loads; trying the largest first";
  return RecoverServing(stored, store, [](const storage::StoredModel& model) {
    return std::pair(model.device.empty(), -RowBytesOnDevice(*model.serving));
  });
}

}  // namespace

absl::Status RecoverModels(ModelStore& store) {
  const std::vector<storage::StoredModel> stored = store.folder()->Models();
  SW_ASSIGN_OR_RETURN(std::vector<Versions> models, PlaceServing(stored, store));
  for (size_t i = 0; i < stored.size(); ++i) {
    auto& [serving, previous] = models[i];
    LOG_IF(ERROR, !serving->failure.ok())
        << serving->failure.message()
        << "; restore the folder from a copy, or load the model again";
    if (stored[i].previous == nullptr) continue;
    previous = RecoverVersion(stored[i], stored[i].previous, store);
    LOG_IF(ERROR, !previous->failure.ok()) << previous->failure.message();
  }
  // Only now, or one previous version would make another yield, which deletes it.
  for (Versions& versions : models) store.Restore(std::move(versions));
  return absl::OkStatus();
}

}  // namespace sidewarp::server::embedding
