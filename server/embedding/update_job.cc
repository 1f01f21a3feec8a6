#include "server/embedding/update_job.h"

#include <cmath>
#include <new>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "server/base/errors.h"
#include "server/embedding/model_memory.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::server::embedding {
namespace {

constexpr float kDefaultEpsilon = 1e-8F;
// Odd, and far from any small difference between two callers' seeds.
constexpr uint64_t kSeedStep = 0x9E3779B97F4A7C15;

absl::Status CheckRate(std::string_view field, float value) {
  if (std::isfinite(value) && value >= 0) return absl::OkStatus();
  return Invalid(field, " is ", value, "; it must be finite and at least 0");
}

}  // namespace

absl::StatusOr<std::unique_ptr<UpdateJob>> UpdateJob::Admit(UpdateRequest& request,
                                                            ModelStore& models, KeptIds& kept_ids) {
  auto job = std::make_unique<UpdateJob>();
  SW_RETURN_IF_ERROR(job->Aim(kUpdateOp, request.target, models));
  job->models_ = &models;
  job->kept_ids_ = &kept_ids;
  job->handle_ = request.kept_ids;
  kernels::UpdateProblem& problem = job->problem_;
  if (request.kept_ids == 0) {
    SW_RETURN_IF_ERROR(job->bags_.Check(job->model_, request.bags, problem.lookup));
    job->features_ = job->bags_.features();
    problem.skip_bad_ids = request.bags.skip_bad_ids;
  } else {
    auto kept = kept_ids.Find(request.kept_ids, *job->model_);
    job->lost_ = kept.status();
    if (!kept.ok()) return job;
    job->kept_ = *std::move(kept);
    job->features_ = job->kept_->features;
    problem = {.lookup = job->kept_->lookup,
               .sort = false,
               .sorted = job->kept_->memory.data(),
               .skip_bad_ids = job->kept_->skip_bad_ids};
  }
  SW_RETURN_IF_ERROR(CheckTrainable(*job->features_));
  SW_RETURN_IF_ERROR(job->SetStep(request));
  SW_RETURN_IF_ERROR(job->Reserve(request));
  SW_RETURN_IF_ERROR(job->ReserveKernelMemory());
  return job;
}

absl::Status UpdateJob::SetStep(const UpdateRequest& request) {
  SW_RETURN_IF_ERROR(CheckType("grads", request.grads.dtype,
                               {DType::kFloat32, DType::kFloat16, DType::kBFloat16}));
  if (const Shape shape = ResultShape(*features_, problem_.lookup); request.grads.shape != shape) {
    return Invalid("grads has shape ", ShapeText(request.grads.shape),
                   "; it must have that of the lookup's result, ", ShapeText(shape));
  }
  problem_.grads_dtype = request.grads.dtype;
  problem_.optimizer = request.optimizer;
  problem_.learning_rate = request.lr;
  problem_.epsilon = request.eps.value_or(kDefaultEpsilon);
  problem_.seed = request.seed;
  problem_.staged = model_->stored != nullptr;
  targets_.resize(features_->tables.size());
  problem_.targets = targets_;
  SW_RETURN_IF_ERROR(CheckRate("lr", problem_.learning_rate));
  return CheckRate("eps", problem_.epsilon);
}

absl::Status UpdateJob::Reserve(UpdateRequest& request) {
  const size_t grads_bytes = SizeOf(request.grads.bytes);
  Workspace::Part report = 0;
  if (kept_ == nullptr) {
    bags_.AddTo(workspace, request.bags);
  } else {
    report = workspace.AddMailbox(sizeof(kernels::LookupReport));
  }
  const Workspace::Part grads = workspace.AddInput(std::move(request.grads.bytes));
  SW_RETURN_IF_ERROR(CheckReaches(*model_->member, workspace));
  // Always copied, as a gradient is read once for each id of its bag.
  SW_RETURN_IF_ERROR(models_->pool().Reserve(workspace, *model_->member, /*in_place_bytes=*/0));
  if (kept_ == nullptr) {
    SW_RETURN_IF_ERROR(bags_.Place(workspace, request.bags, problem_.lookup));
  } else {
    problem_.lookup.report = new (workspace.host(report)) kernels::LookupReport;
  }
  problem_.grads = workspace.device(grads);
  work = CountWork(*features_, problem_.lookup, grads_bytes);
  // Rows are written too.
  work.memory_bytes += work.memory_bytes - static_cast<double>(grads_bytes);
  work.surcharge_bytes *= 2;
  return absl::OkStatus();
}

absl::Status UpdateJob::ReserveKernelMemory() {
  const PoolMember& member = *model_->member;
  const kernels::UpdateKernel& kernel = member.device->update();
  SW_RETURN_IF_ERROR(kernel.Check(problem_));
  if (kernel.PlanBytes(problem_) > kernels::PlanMemory::kProblemBytes) {
    return absl::ResourceExhaustedError(
        absl::StrCat(targets_.size(), " features are too many for one launch; split the call"));
  }
  const kernels::UpdateMemory sizes = kernel.MemoryOf(problem_);
  Arena& arena = DeviceArena(models_->pool(), member);
  if (problem_.sort) {
    SW_ASSIGN_OR_RETURN(sorted_, arena.Take(sizes.sorted_bytes));
    problem_.sorted = sorted_.data();
  }
  SW_ASSIGN_OR_RETURN(scratch_, arena.Take(sizes.scratch_bytes));
  problem_.scratch = scratch_.data();

  absl::flat_hash_map<const Table*, size_t> positions;
  for (size_t feature = 0; feature < targets_.size(); ++feature) {
    Table* const table = features_->tables[feature];
    const auto [position, is_new] = positions.emplace(table, changed_.size());
    if (is_new) changed_.push_back({.table = table});
    if (is_new && problem_.staged) SW_RETURN_IF_ERROR(ReserveStaging(changed_.back(), feature));
    targets_[feature].staged = changed_[position->second].staged;
  }
  return problem_.staged ? CheckRowsProblems(member, WriteBackProblems()) : absl::OkStatus();
}

absl::Status UpdateJob::ReserveStaging(Changed& changed, size_t feature) {
  const size_t most = kernels::MostChangedRows(problem_.lookup, feature);
  const size_t rows_at = Arena::RoundUp(sizeof(int64_t));
  const size_t moments_at = rows_at + Arena::RoundUp(most * sizeof(int64_t));
  const size_t data_at = moments_at + Arena::RoundUp(most * sizeof(float));
  SW_ASSIGN_OR_RETURN(changed.memory, models_->pool().host_arena().Take(
                                          data_at + most * changed.table->spec.row_bytes));
  std::byte* const start = changed.memory.data();
  changed.staged = {
      .count = new (start) int64_t(0),
      .rows = reinterpret_cast<int64_t*>(start + rows_at),
      .data = start + data_at,
      .moments = has_moments() ? reinterpret_cast<float*>(start + moments_at) : nullptr};
  return absl::OkStatus();
}

std::vector<kernels::RowsProblem> UpdateJob::WriteBackProblems() const {
  std::vector<kernels::RowsProblem> problems;
  problems.reserve(changed_.size());
  for (const Changed& changed : changed_) {
    problems.push_back({.table = changed.table->view,
                        .table_moments = changed.table->moments,
                        .count = *changed.staged.count,
                        .rows = changed.staged.rows,
                        .data = changed.staged.data,
                        .moments = changed.staged.moments});
  }
  return problems;
}

absl::Status UpdateJob::StoreAndWriteBack() {
  std::vector<storage::Change> changes;
  for (const auto& [table, staged, memory] : changed_) {
    const std::span rows(staged.rows, *staged.count);
    changes.push_back(
        {table->position,
         storage::Column::kRows,
         rows,
         {static_cast<std::byte*>(staged.data), rows.size() * table->spec.row_bytes}});
    if (!has_moments()) continue;
    changes.push_back({table->position, storage::Column::kMoments, rows,
                       std::as_bytes(std::span(staged.moments, rows.size()))});
  }
  SW_RETURN_IF_ERROR(Store(changes));
  return LaunchRowsProblems(WriteBackProblems());
}

absl::Status UpdateJob::Apply() {
  SW_RETURN_IF_ERROR(lost_);
  for (size_t feature = 0; has_moments() && feature < targets_.size(); ++feature) {
    Table& table = *features_->tables[feature];
    SW_RETURN_IF_ERROR(EnsureMoments(*model_, table, *models_));
    targets_[feature].moments = table.moments;
  }
  problem_.seed += kSeedStep * (model_->writes + 1);
  SW_RETURN_IF_ERROR(LaunchOnWorkspace());
  if (kept_ == nullptr) SW_RETURN_IF_ERROR(bags_.CheckIds(workspace, problem_.lookup));
  if (problem_.staged) SW_RETURN_IF_ERROR(StoreAndWriteBack());
  if (kept_ != nullptr) kept_ids_->Drop(handle_);
  result_.skipped_ids = static_cast<int64_t>(problem_.lookup.report->bad.count);
  result_.unknown_ids = static_cast<int64_t>(problem_.lookup.report->unknown_ids);
  return absl::OkStatus();
}

absl::Status UpdateJob::Launch(std::span<const std::unique_ptr<Job>> /*batch*/,
                               const kernels::PlanMemory& plan, kernels::Stream& stream) const {
  const kernels::UpdateProblem* problem = &problem_;
  return model_->member->device->update().Launch({&problem, 1}, plan, stream);
}

}  // namespace sidewarp::server::embedding
