// Reads a model's tables back, as they are at one moment.
#ifndef SIDEWARP_SERVER_EMBEDDING_MODEL_EXPORT_H_
#define SIDEWARP_SERVER_EMBEDDING_MODEL_EXPORT_H_

#include <span>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "server/embedding/model.h"
#include "server/embedding/write_queue.h"

namespace sidewarp::server::embedding {

// Where an export goes. Its methods may block.
class ExportSink {
 public:
  virtual ~ExportSink() = default;

  virtual bool cancelled() const = 0;
  // Comes first. Both return false if the reader has gone.
  virtual bool Describe(std::span<const TableSpec> tables) = 0;
  // The next bytes of the data, as PutTables describes it.
  virtual bool Send(std::string bytes) = 0;
};

// Exports the tables of `names`, or all if there are none. It blocks, and the model's writes wait.
absl::Status ExportTables(const Model& model, std::span<const std::string_view> names,
                          WriteQueue& writes, ExportSink& sink);

}  // namespace sidewarp::server::embedding

#endif  // SIDEWARP_SERVER_EMBEDDING_MODEL_EXPORT_H_
