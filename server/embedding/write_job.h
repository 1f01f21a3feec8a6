// What upserts and updates have in common.
#ifndef SIDEWARP_SERVER_EMBEDDING_WRITE_JOB_H_
#define SIDEWARP_SERVER_EMBEDDING_WRITE_JOB_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>

#include "absl/status/status.h"
#include "server/embedding/lone_launch.h"
#include "server/embedding/model_store.h"
#include "server/engine/job.h"
#include "server/storage/tables.h"

namespace sidewarp::server::embedding {

// proto/sidewarp/v1/embedding.proto explains each field. The views need only last through Admit.
struct WriteTarget {
  std::string_view model;
  int64_t model_version = 0;
  std::string_view token;
};

struct WriteResult {
  int64_t model_version = 0;
  bool repeated = false;
  int64_t new_keys = 0;
  int64_t skipped_ids = 0;
  int64_t unknown_ids = 0;
};

// It goes to the WriteQueue instead of its executor, since it takes several launches with the disk
// in between. The tables change in the last, once the data folder has the new rows. So a write that
// fails has changed nothing, and no lookup sees a row that a crash could take back.
class WriteJob : public Job {
 public:
  // Carries the write out, unless it has been before, and sets `status`. It blocks.
  // REQUIRES: it has its model's turn.
  void Run();

  const Model& model() const { return *model_; }
  const WriteResult& result() const { return result_; }

 protected:
  // Pins the version that is being served.
  absl::Status Aim(std::string_view op_name, const WriteTarget& target, const ModelStore& models);

  // False while the client's own device work on some input is still running.
  virtual bool InputsReady() const { return workspace.Ready(); }
  // From here on nobody can cancel it.
  virtual absl::Status Apply() = 0;

  // Uploads the workspace and runs this job's Launch.
  absl::Status LaunchOnWorkspace();
  absl::Status LaunchRowsProblems(std::span<const kernels::RowsProblem> problems);
  absl::Status Store(std::span<const storage::Change> changes);

  std::shared_ptr<Model> model_;
  WriteResult result_;

 private:
  std::optional<Token> token_;
};

}  // namespace sidewarp::server::embedding

#endif  // SIDEWARP_SERVER_EMBEDDING_WRITE_JOB_H_
