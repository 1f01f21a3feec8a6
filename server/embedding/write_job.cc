#include "server/embedding/write_job.h"

#include <chrono>
#include <thread>

#include "server/base/errors.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::server::embedding {

absl::Status WriteJob::Aim(std::string_view op_name, const WriteTarget& target,
                           const ModelStore& models) {
  token_ = TokenOf(target.token);
  if (!token_ && !target.token.empty()) {
    return Invalid("token has ", target.token.size(), " bytes; it must have ", sizeof(Token),
                   " or none");
  }
  SW_ASSIGN_OR_RETURN(model_, models.Find(target.model, target.model_version));
  op = op_name;
  executor = model_->member->executor.get();
  result_.model_version = model_->version;
  return absl::OkStatus();
}

void WriteJob::Run() {
  timing.queue = Clock::now() - submitted;
  // A failed device may have lost what the token stands for.
  status = executor->failure();
  result_.repeated = token_ && model_->tokens.Has(*token_);
  if (!status.ok() || result_.repeated) return;
  while (!Abandoned(Clock::now()) && !InputsReady()) {
    std::this_thread::sleep_for(std::chrono::microseconds(20));
  }
  if (status.ok()) status = Apply();
  if (!status.ok()) return;
  ++model_->writes;
  if (token_) model_->tokens.Add(*token_);
}

absl::Status WriteJob::LaunchOnWorkspace() {
  return LoneLaunch{*model_->member, op, work, &workspace, &timing}.Run(
      [this](const kernels::PlanMemory& plan, kernels::Stream& stream) {
        return Launch({}, plan, stream);
      });
}

absl::Status WriteJob::LaunchRowsProblems(std::span<const kernels::RowsProblem> problems) {
  const Work bytes_only = {.memory_bytes = work.memory_bytes};
  return LoneLaunch{*model_->member, op, bytes_only, nullptr, &timing}.Run(problems);
}

absl::Status WriteJob::Store(std::span<const storage::Change> changes) {
  if (model_->stored == nullptr) return absl::OkStatus();
  return model_->stored->Write(changes,
                               token_ ? std::string_view(token_->data(), token_->size()) : "");
}

}  // namespace sidewarp::server::embedding
