// The models that are being served, and the memory that they share.
#ifndef SIDEWARP_SERVER_EMBEDDING_MODEL_STORE_H_
#define SIDEWARP_SERVER_EMBEDDING_MODEL_STORE_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/status/statusor.h"
#include "server/base/budget.h"
#include "server/embedding/model.h"
#include "server/storage/data_folder.h"
#include "sidewarp/mutex.h"

namespace sidewarp::server::embedding {

struct Versions {
  std::shared_ptr<Model> serving;
  std::shared_ptr<Model> previous;  // May be null.
};

// These bound the host memory that descriptions take, which no budget counts. What a data folder
// has already comes back regardless.
struct ModelLimits {
  size_t models = 1024;
  size_t tables = 32768;  // In a model.
};

// Thread-safe. A version that is dropped lives on until its last call ends. The calls that change
// what is served wait for the data folder, and change nothing if that fails. The others never wait.
class ModelStore {
 public:
  // `folder` may be null.
  ModelStore(const DevicePool& pool, size_t host_table_bytes,
             std::unique_ptr<storage::DataFolder> folder = nullptr, const ModelLimits& limits = {});

  const DevicePool& pool() const { return pool_; }
  Budget& host_budget() { return host_budget_; }
  storage::DataFolder* folder() const { return folder_.get(); }
  int64_t NextVersion(const Model& model);

  // Whether a model of this name, with so many tables, is within the limits now.
  absl::Status CheckLimits(std::string_view name, size_t tables) const;
  // Serves `model` in the place of any other of its name.
  absl::StatusOr<Versions> Publish(std::shared_ptr<Model> model, bool keep_previous);
  // Serves what the data folder has already.
  void Restore(Versions versions);
  // `version` is the one to return to, or 0.
  absl::StatusOr<Versions> RollBack(std::string_view name, int64_t version);
  absl::Status Remove(std::string_view name);

  // Drops previous versions, the oldest first, if that makes the room.
  absl::StatusOr<Budget::Share> TakeMemory(Budget& budget, size_t bytes);
  // The most that TakeMemory could give.
  size_t RoomIn(const Budget& budget) const;

  // The version that is being served, unless it is damaged. If a call names a `version`, it must be
  // that one or, given `superseded` to set, the previous one.
  absl::StatusOr<std::shared_ptr<Model>> Find(std::string_view name, int64_t version = 0,
                                              bool* superseded = nullptr) const;
  absl::StatusOr<Versions> FindVersions(std::string_view name) const;
  // In the order of their names.
  std::vector<Versions> List() const;

 private:
  absl::Status NotFound(std::string_view name) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status Switch(const Versions& versions) ABSL_EXCLUSIVE_LOCKS_REQUIRED(switching_);
  absl::StatusOr<bool> DropOldestPrevious(const Budget& budget)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(switching_);
  size_t BytesIn(const Budget& budget, const Model* model) const;

  const DevicePool& pool_;
  const ModelLimits limits_;
  Budget host_budget_;
  const std::unique_ptr<storage::DataFolder> folder_;
  std::atomic<int64_t> last_version_;

  Mutex switching_;  // Keeps the folder and models_ in step. Taken before mutex_.
  mutable Mutex mutex_;
  absl::btree_map<std::string, Versions> models_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace sidewarp::server::embedding

#endif  // SIDEWARP_SERVER_EMBEDDING_MODEL_STORE_H_
