// Streams a model's rows onto a device.
#ifndef SIDEWARP_SERVER_EMBEDDING_MODEL_BUILDER_H_
#define SIDEWARP_SERVER_EMBEDDING_MODEL_BUILDER_H_

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/stream.h"
#include "server/embedding/model.h"
#include "server/engine/device_pool.h"

namespace sidewarp::server::embedding {

// Its calls block. Dropping it unfinished gives all memory back. Not thread-safe.
class ModelBuilder {
 public:
  // Takes the memory for all tables on `device`, or if that is empty, where there is most room.
  static absl::StatusOr<ModelBuilder> Start(std::string name, std::vector<TableSpec> specs,
                                            std::string_view device, const DevicePool& pool);

  // The next bytes of the tables' rows, one table after another.
  absl::Status Append(std::span<const std::byte> bytes);

  absl::StatusOr<std::unique_ptr<Model>> Finish() &&;

 private:
  void SkipFullTables();

  std::unique_ptr<Model> model_;
  std::unique_ptr<kernels::Stream> stream_;
  std::vector<std::span<std::byte>> unfilled_;  // For each table.
  size_t table_ = 0;                            // The first that is not full.
};

// Loads the tables of a safetensors file.
absl::StatusOr<std::unique_ptr<Model>> ReadModel(std::string name, const std::string& path,
                                                 const DevicePool& pool);

}  // namespace sidewarp::server::embedding

#endif  // SIDEWARP_SERVER_EMBEDDING_MODEL_BUILDER_H_
