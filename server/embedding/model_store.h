// The models that are being served.
#ifndef SIDEWARP_SERVER_EMBEDDING_MODEL_STORE_H_
#define SIDEWARP_SERVER_EMBEDDING_MODEL_STORE_H_

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/status/statusor.h"
#include "server/embedding/model.h"
#include "sidewarp/mutex.h"

namespace sidewarp::server::embedding {

// Thread-safe. A model that is replaced or removed lives on until its last lookup ends.
class ModelStore {
 public:
  // Gives `model` its version, and puts it in the place of any other of its name.
  std::shared_ptr<const Model> Publish(std::unique_ptr<Model> model);
  absl::Status Remove(std::string_view name);

  absl::StatusOr<std::shared_ptr<const Model>> Find(std::string_view name) const;
  // In the order of their names.
  std::vector<std::shared_ptr<const Model>> List() const;

 private:
  absl::Status NotFound(std::string_view name) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  mutable Mutex mutex_;
  int64_t last_version_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::btree_map<std::string, std::shared_ptr<const Model>> models_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace sidewarp::server::embedding

#endif  // SIDEWARP_SERVER_EMBEDDING_MODEL_STORE_H_
