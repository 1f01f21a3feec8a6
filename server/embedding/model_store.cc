#include "server/embedding/model_store.h"

#include <algorithm>
#include <chrono>
#include <thread>
#include <utility>

#include "absl/log/log.h"
#include "absl/time/clock.h"
#include "server/base/clock.h"
#include "server/base/errors.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::server::embedding {
namespace {

// How long the calls that still use a dropped version get to end.
constexpr Duration kReleaseTime = std::chrono::seconds(1);

// Freeing a version takes long, so it is better done here than by the last of its lookups.
void Retire(Versions dropped) {
  const Time end = Clock::now() + kReleaseTime;
  const auto in_use = [&] {
    return dropped.serving.use_count() > 1 || dropped.previous.use_count() > 1;
  };
  while (in_use() && Clock::now() < end) {
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  }
  dropped = {};
}

absl::Status CheckIsMeant(const Model& model, int64_t version) {
  if (version == model.version || (version == 0 && model.shard.empty())) return absl::OkStatus();
  if (version != 0) {
    return absl::FailedPreconditionError(absl::StrCat("version gone: model_version is ", version,
                                                      "; model ", Quoted(model.name),
                                                      " serves version ", model.version));
  }
  return absl::FailedPreconditionError(absl::StrCat(
      "this server holds only a shard of model ", Quoted(model.name),
      "; connect to the list of all its servers, or give model_version to use the shard alone"));
}

}  // namespace

ModelStore::ModelStore(const DevicePool& pool, size_t host_table_bytes,
                       std::unique_ptr<storage::DataFolder> folder, const ModelLimits& limits)
    : pool_(pool),
      limits_(limits),
      host_budget_("table memory on the host (--host-table-memory)", host_table_bytes),
      folder_(std::move(folder)),
      last_version_(folder_ == nullptr ? 0 : folder_->LastVersion()) {}

// Clients know the shards of one load by their numbers, so a shard that comes back without its data
// must not give an old number to a new load. The clock sees to that.
int64_t ModelStore::NextVersion(const Model& model) {
  const int64_t least = model.shard.empty() ? 0 : absl::ToUnixMicros(absl::Now());
  int64_t last = last_version_;
  while (!last_version_.compare_exchange_weak(last, std::max(last + 1, least))) {
  }
  return std::max(last + 1, least);
}

absl::Status ModelStore::Switch(const Versions& versions) {
  const auto& [serving, previous] = versions;
  if (folder_ != nullptr) {
    SW_RETURN_IF_ERROR(folder_->SetModel({serving->name, serving->asked_device, serving->stored,
                                          previous == nullptr ? nullptr : previous->stored}));
  }
  Restore(versions);
  return absl::OkStatus();
}

// Freeing a model is slow, so the old ones outlive the lock.
void ModelStore::Restore(Versions versions) {
  const MutexLock lock(mutex_);
  std::swap(models_[versions.serving->name], versions);
}

absl::Status ModelStore::CheckLimits(std::string_view name, size_t tables) const {
  if (tables > limits_.tables) {
    return Invalid("tables has ", tables, " entries; the most is ", limits_.tables,
                   " (--max-tables)");
  }
  const MutexLock lock(mutex_);
  if (models_.size() < limits_.models || models_.contains(name)) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrCat("the server has ", models_.size(),
                                                   " models, and the most is ", limits_.models,
                                                   " (--max-models); unload one"));
}

absl::StatusOr<Versions> ModelStore::Publish(std::shared_ptr<Model> model, bool keep_previous) {
  const MutexLock switching(switching_);
  SW_RETURN_IF_ERROR(CheckLimits(model->name, model->tables.size()));
  Versions old = FindVersions(model->name).value_or(Versions());
  Versions versions = {.serving = std::move(model)};
  if (keep_previous && old.serving != nullptr) {
    versions.previous = std::move(old.serving->failure.ok() ? old.serving : old.previous);
  }
  SW_RETURN_IF_ERROR(Switch(versions));
  Retire(std::move(old));
  return versions;
}

absl::StatusOr<Versions> ModelStore::RollBack(std::string_view name, int64_t version) {
  const MutexLock switching(switching_);
  SW_ASSIGN_OR_RETURN(Versions versions, FindVersions(name));
  auto& [serving, previous] = versions;
  if (version == serving->version) return versions;
  if (previous == nullptr) {
    return absl::FailedPreconditionError(absl::StrCat(
        "model ", Quoted(name), " has no previous version to return to: version ", serving->version,
        " is its first, its load dropped the one before, or that had to yield its memory"));
  }
  if (version != 0 && version != previous->version) {
    return absl::FailedPreconditionError(
        absl::StrCat("version is ", version, "; model ", Quoted(name), " serves ", serving->version,
                     " and can return to ", previous->version, " only"));
  }
  SW_RETURN_IF_ERROR(previous->failure);
  std::swap(serving, previous);
  SW_RETURN_IF_ERROR(Switch(versions));
  return versions;
}

absl::Status ModelStore::Remove(std::string_view name) {
  const MutexLock switching(switching_);
  SW_ASSIGN_OR_RETURN(Versions old, FindVersions(name));
  if (folder_ != nullptr) SW_RETURN_IF_ERROR(folder_->RemoveModel(name));
  {
    const MutexLock lock(mutex_);
    models_.erase(old.serving->name);
  }
  Retire(std::move(old));
  return absl::OkStatus();
}

size_t ModelStore::BytesIn(const Budget& budget, const Model* model) const {
  if (model == nullptr || !model->failure.ok()) return 0;
  if (&budget == &host_budget_) return model->host_bytes;
  return &budget == model->member->table_budget.get() ? model->device_bytes.load() : 0;
}

size_t ModelStore::RoomIn(const Budget& budget) const {
  size_t room = budget.limit() - budget.used();
  for (const Versions& versions : List()) room += BytesIn(budget, versions.previous.get());
  return room;
}

absl::StatusOr<bool> ModelStore::DropOldestPrevious(const Budget& budget) {
  Versions oldest;
  for (const Versions& versions : List()) {
    if (BytesIn(budget, versions.previous.get()) == 0) continue;
    if (oldest.previous == nullptr || versions.previous->version < oldest.previous->version) {
      oldest = versions;
    }
  }
  if (oldest.previous == nullptr) return false;
  SW_RETURN_IF_ERROR(Switch({.serving = oldest.serving}));
  LOG(INFO) << "model " << Quoted(oldest.serving->name) << ": previous version "
            << oldest.previous->version << " has yielded its memory";
  Retire({.previous = std::move(oldest.previous)});
  return true;
}

absl::StatusOr<Budget::Share> ModelStore::TakeMemory(Budget& budget, size_t bytes) {
  absl::StatusOr<Budget::Share> share = budget.Take(bytes);
  if (share.ok()) return share;
  const MutexLock switching(switching_);
  if (RoomIn(budget) < bytes) return share;
  while (!(share = budget.Take(bytes)).ok()) {
    SW_ASSIGN_OR_RETURN(const bool dropped, DropOldestPrevious(budget));
    if (!dropped) break;
  }
  return share;
}

absl::StatusOr<std::shared_ptr<Model>> ModelStore::Find(std::string_view name, int64_t version,
                                                        bool* superseded) const {
  const MutexLock lock(mutex_);
  const auto found = models_.find(name);
  if (found == models_.end()) return NotFound(name);
  const auto& [serving, previous] = found->second;
  const bool use_previous =
      superseded != nullptr && previous != nullptr && version == previous->version;
  const std::shared_ptr<Model>& model = use_previous ? previous : serving;
  SW_RETURN_IF_ERROR(CheckIsMeant(*model, version));
  if (!model->failure.ok()) return model->failure;
  if (use_previous) *superseded = true;
  return model;
}

absl::StatusOr<Versions> ModelStore::FindVersions(std::string_view name) const {
  const MutexLock lock(mutex_);
  const auto found = models_.find(name);
  if (found == models_.end()) return NotFound(name);
  return found->second;
}

std::vector<Versions> ModelStore::List() const {
  const MutexLock lock(mutex_);
  std::vector<Versions> list;
  for (const auto& [name, versions] : models_) list.push_back(versions);
  return list;
}

absl::Status ModelStore::NotFound(std::string_view name) const {
  return absl::NotFoundError(
      absl::StrCat("model ", Quoted(name), " is not loaded; the server has ",
                   SomeNames(models_, [](const auto& entry) { return entry.first; })));
}

}  // namespace sidewarp::server::embedding
