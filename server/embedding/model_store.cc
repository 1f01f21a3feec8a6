#include "server/embedding/model_store.h"

#include <utility>

#include "server/base/errors.h"

namespace sidewarp::server::embedding {

// Freeing a model is slow, so the old one is declared before the lock and outlives it.

std::shared_ptr<const Model> ModelStore::Publish(std::unique_ptr<Model> model) {
  std::shared_ptr<const Model> old;
  const MutexLock lock(mutex_);
  model->version = ++last_version_;
  std::shared_ptr<const Model>& current = models_[model->name];
  old = std::exchange(current, std::move(model));
  return current;
}

absl::Status ModelStore::Remove(std::string_view name) {
  std::shared_ptr<const Model> old;
  const MutexLock lock(mutex_);
  const auto found = models_.find(name);
  if (found == models_.end()) return NotFound(name);
  old = std::move(found->second);
  models_.erase(found);
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<const Model>> ModelStore::Find(std::string_view name) const {
  const MutexLock lock(mutex_);
  const auto found = models_.find(name);
  if (found == models_.end()) return NotFound(name);
  return found->second;
}

std::vector<std::shared_ptr<const Model>> ModelStore::List() const {
  const MutexLock lock(mutex_);
  std::vector<std::shared_ptr<const Model>> list;
  for (const auto& [name, model] : models_) list.push_back(model);
  return list;
}

absl::Status ModelStore::NotFound(std::string_view name) const {
  return absl::NotFoundError(
      absl::StrCat("model ", Quoted(name), " is not loaded; the server has ",
                   SomeNames(models_, [](const auto& entry) { return entry.first; })));
}

}  // namespace sidewarp::server::embedding
