#include "server/embedding/lookup_job.h"

#include <algorithm>
#include <new>
#include <utility>

#include "server/base/errors.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::server::embedding {
namespace {

// Each id is read once and each result written once, so working across PCIe moves no more bytes
// than copying. It does hold the GPU's cores for longer, which tells in larger calls.
constexpr size_t kInPlaceBytes = size_t{1} << 20;

// Fills `offsets`, which has an entry more than there are bags, and checks our own copy.
absl::Status ReadOffsets(const LookupRequest& request, int64_t id_count,
                         std::span<int64_t> offsets) {
  if (request.offsets) {
    ReadIndexList(*request.offsets, offsets);
    return CheckRisesTo("offsets", offsets, id_count, "ids");
  }
  ReadIndexList(*request.lengths, offsets.subspan(1));
  offsets[0] = 0;
  for (size_t bag = 0; bag + 1 < offsets.size(); ++bag) {
    if (const int64_t length = offsets[bag + 1]; length < 0 || length > id_count - offsets[bag]) {
      return Invalid("lengths[", bag, "] is ", length, "; lengths must be at least 0 and add up to",
                     " the number of ids, ", id_count);
    }
    offsets[bag + 1] += offsets[bag];
  }
  if (offsets.back() == id_count) return absl::OkStatus();
  return Invalid("lengths add up to ", offsets.back(), "; they must add up to the number of ids, ",
                 id_count);
}

Work CountWork(const kernels::LookupProblem& problem, size_t out_bytes) {
  Work work = {.memory_bytes = static_cast<double>(out_bytes), .ids = problem.id_count};
  const int64_t* first_bag = problem.host_offsets.data();
  for (const kernels::LookupFeature& feature : problem.features) {
    const double elements =
        static_cast<double>(first_bag[problem.batch] - *first_bag) * feature.table.dim;
    work.flops += elements;
    work.memory_bytes += elements * static_cast<double>(SizeOf(FloatTypeOf(feature.table.format)));
    first_bag += problem.batch;
  }
  return work;
}

}  // namespace

absl::StatusOr<std::unique_ptr<LookupJob>> LookupJob::Admit(LookupRequest& request,
                                                            const ModelStore& models,
                                                            const DevicePool& pool) {
  auto job = std::make_unique<LookupJob>();
  SW_ASSIGN_OR_RETURN(job->model_, models.Find(request.model));
  SW_RETURN_IF_ERROR(job->SetFeatures(request));
  SW_RETURN_IF_ERROR(job->SetBags(request));
  job->op = kLookupOp;
  job->executor = job->model_->member->executor.get();

  SW_ASSIGN_OR_RETURN(
      const size_t out_bytes,
      ResultSize("out", request.out_dtype, {job->problem.batch, job->features_->width}));
  if (out_bytes <= request.out.room()) {
    SW_RETURN_IF_ERROR(job->Reserve(request, out_bytes, pool));
  } else if (!request.may_ask_for_room) {
    return NoRoomError("out", out_bytes, request.out);
  }
  return job;
}

absl::Status LookupJob::SetFeatures(const LookupRequest& request) {
  SW_ASSIGN_OR_RETURN(features_, ResolveFeatures(model_, request.features, request.pooling));
  problem.features = features_->features;
  problem.out_dtype = request.out_dtype;
  return CheckType("out_dtype", request.out_dtype,
                   {DType::kFloat32, DType::kFloat16, DType::kBFloat16});
}

absl::Status LookupJob::SetBags(const LookupRequest& request) {
  SW_RETURN_IF_ERROR(CheckType("ids", request.ids.dtype, {DType::kInt32, DType::kInt64}));
  SW_RETURN_IF_ERROR(CheckRank(request.ids, 1, "one axis"));
  if (request.weights) {
    SW_RETURN_IF_ERROR(CheckType("weights", request.weights->dtype, {DType::kFloat32}));
    if (request.weights->shape != request.ids.shape) {
      return Invalid("weights has shape ", ShapeText(request.weights->shape),
                     "; it must have one number for each id, ", ShapeText(request.ids.shape));
    }
  }
  if (request.lengths.has_value() == request.offsets.has_value()) {
    return Invalid(
        request.lengths ? "both lengths and offsets are" : "neither lengths nor offsets is",
        " given; give exactly one");
  }
  const Tensor& bounds = request.lengths ? *request.lengths : *request.offsets;
  SW_RETURN_IF_ERROR(CheckIndexList(bounds));
  const int64_t bags = bounds.shape[0] - (request.offsets ? 1 : 0);
  if (bags < 0 || bags % std::ssize(problem.features) != 0) {
    return Invalid(bounds.field, " has ", bounds.shape[0], " entries; with ",
                   problem.features.size(), " features it must have ", problem.features.size(),
                   " * batch", request.offsets ? " + 1" : "");
  }
  problem.batch = bags / std::ssize(problem.features);
  problem.id_dtype = request.ids.dtype;
  problem.id_count = request.ids.shape[0];
  problem.padding_id = request.padding_id;
  skip_bad_ids_ = request.skip_bad_ids;
  return absl::OkStatus();
}

absl::Status LookupJob::Reserve(LookupRequest& request, size_t out_bytes, const DevicePool& pool) {
  const size_t offset_count = problem.features.size() * problem.batch + 1;
  const Workspace::Part offsets = workspace.AddOwnInput(offset_count * sizeof(int64_t));
  ids_ = workspace.AddInput(std::move(request.ids.bytes));
  const Workspace::Part weights =
      request.weights ? workspace.AddInput(std::move(request.weights->bytes)) : 0;
  out_ = workspace.AddOutput(out_bytes, request.out);
  const Workspace::Part report = workspace.AddMailbox(sizeof(kernels::LookupReport));

  const PoolMember& member = *model_->member;
  SW_RETURN_IF_ERROR(CheckReaches(member, workspace));
  SW_RETURN_IF_ERROR(pool.Reserve(workspace, member, kInPlaceBytes));
  const std::span host_offsets(reinterpret_cast<int64_t*>(workspace.host(offsets)), offset_count);
  SW_RETURN_IF_ERROR(ReadOffsets(request, problem.id_count, host_offsets));

  problem.host_offsets = host_offsets;
  problem.offsets = reinterpret_cast<const int64_t*>(workspace.device(offsets));
  problem.ids = workspace.device(ids_);
  problem.ids_in_host_memory = workspace.UsedInHostMemory(ids_);
  if (request.weights) problem.weights = reinterpret_cast<const float*>(workspace.device(weights));
  problem.out = workspace.device(*out_);
  problem.report = new (workspace.host(report)) kernels::LookupReport;
  work = CountWork(problem, out_bytes);
  SW_RETURN_IF_ERROR(member.device->lookup().Check(problem));
  return Bind(member.device->lookup());
}

absl::StatusOr<LookupResult> LookupJob::TakeResult() {
  LookupResult result = {.out = {"out", problem.out_dtype, {problem.batch, features_->width}},
                         .needs_room = !out_,
                         .model_version = model_->version};
  if (result.needs_room) return result;
  const kernels::BadIdReport& report = problem.report->bad;
  if (report.count > 0 && !skip_bad_ids_) return DescribeBadId(report.first_position);
  result.skipped_ids = static_cast<int64_t>(report.count);
  result.out.bytes = workspace.TakeOutput(*out_);
  return result;
}

absl::Status LookupJob::DescribeBadId(uint64_t position) const {
  int64_t id = 0;
  const size_t size = SizeOf(problem.id_dtype);
  SW_RETURN_IF_ERROR(
      workspace.Read(ids_, position * size, std::as_writable_bytes(std::span(&id, 1)).first(size)));
  if (problem.id_dtype == DType::kInt32) id = static_cast<int32_t>(id);

  const auto after = std::ranges::upper_bound(problem.host_offsets, static_cast<int64_t>(position));
  const int64_t bag = after - problem.host_offsets.begin() - 1;
  const kernels::TableView& table = problem.features[bag / problem.batch].table;
  const auto named =
      std::ranges::find(model_->tables, table, [](const auto& entry) { return entry.second; });
  return Invalid("ids[", position, "] is ", id, ", in sample ", bag % problem.batch, " of feature ",
                 bag / problem.batch, " (", Quoted(named->first),
                 "); ids must be at least 0 and below that table's ", table.row_count, " rows");
}

}  // namespace sidewarp::server::embedding
