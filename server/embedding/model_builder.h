// Streams a model's tables onto a device, and into the data folder.
#ifndef SIDEWARP_SERVER_EMBEDDING_MODEL_BUILDER_H_
#define SIDEWARP_SERVER_EMBEDDING_MODEL_BUILDER_H_

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/embedding/model.h"
#include "server/embedding/model_store.h"
#include "server/embedding/staging.h"
#include "server/embedding/table_rules.h"

namespace sidewarp::server::embedding {

struct LoadRequest {
  std::string model;
  std::vector<TableSpec> tables;
  std::string device;  // If empty, the one with the most room.
  std::string shard;
  // Set if the data comes from the data folder, and so is not to be stored again.
  std::shared_ptr<storage::StoredVersion> stored;
};

// It holds a megabyte or two of the data at a time. Its calls block, and after an error it can only
// be dropped, which gives everything back. Not thread-safe.
class ModelBuilder {
 public:
  // Takes the memory for all tables.
  static absl::StatusOr<ModelBuilder> Start(const LoadRequest& request, ModelStore& store);

  // The next bytes of the tables' data, as PutTables describes it.
  absl::Status Append(std::span<const std::byte> bytes);

  // The result is ready to be published.
  absl::StatusOr<std::shared_ptr<Model>> Finish() &&;

 private:
  // One column of one table, in the units that have to be handled whole.
  struct Part {
    enum class Kind : uint8_t { kKeys, kRows, kRowsToConvert, kZeros, kMoments };

    Table* table;
    Kind kind;
    RowLayout layout;  // Its stride is the size of a unit.
    size_t units = 0;
    size_t done = 0;
  };

  ModelBuilder(std::shared_ptr<Model> model, Staging staging)
      : model_(std::move(model)), staging_(std::move(staging)) {}

  void AddParts(const TableSpec& sent, Table& table);
  absl::Status Take(std::span<const std::byte> units);
  absl::Status TakeKeys(const Part& part, std::span<const std::byte> keys);
  absl::Status TakeRows(const Table& table, size_t offset, std::span<const std::byte> bytes);
  absl::Status MakeZeros(const Part& part);
  absl::Status Store(std::span<const std::byte> bytes);
  absl::Status SkipWhatNeedsNoData();

  std::shared_ptr<Model> model_;
  Staging staging_;
  std::unique_ptr<storage::VersionWriter> writer_;  // Null if nothing is to be stored.
  std::deque<Part> parts_;                          // Those that are not full.
  std::vector<std::byte> broken_unit_, converted_;
};

// Loads the tables of a safetensors file, an index or a .npy file.
absl::StatusOr<std::shared_ptr<Model>> ReadModel(const std::string& name, const std::string& path,
                                                 ModelStore& store);

}  // namespace sidewarp::server::embedding

#endif  // SIDEWARP_SERVER_EMBEDDING_MODEL_BUILDER_H_
