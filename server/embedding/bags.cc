#include "server/embedding/bags.h"

#include <algorithm>
#include <new>
#include <utility>

#include "server/base/errors.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::server::embedding {
namespace {

// Fills `offsets`, which has an entry more than there are bags, and checks our own copy.
absl::Status ReadOffsets(const BagsRequest& request, int64_t id_count, std::span<int64_t> offsets) {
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

absl::Status CheckTensors(const BagsRequest& request) {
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
  return CheckIndexList(request.lengths ? *request.lengths : *request.offsets);
}

}  // namespace

absl::Status Bags::Check(const std::shared_ptr<Model>& model, const BagsRequest& request,
                         kernels::LookupProblem& problem) {
  SW_ASSIGN_OR_RETURN(features_,
                      ResolveFeatures(model, request.features, request.pooling, request.once));
  SW_RETURN_IF_ERROR(CheckTensors(request));
  const Tensor& bounds = request.lengths ? *request.lengths : *request.offsets;
  const int64_t bags = bounds.shape[0] - (request.offsets ? 1 : 0);
  const int64_t once = std::ssize(request.once);
  const int64_t batched = std::ssize(request.features) - once;
  problem.batch = batched == 0 ? 1 : (bags - once) / batched;
  if (bags < once || bags != batched * problem.batch + once) {
    const int64_t extra = once + (request.offsets ? 1 : 0);
    return Invalid(
        bounds.field, " has ", bounds.shape[0], " entries; with ", request.features.size(),
        " features", once > 0 ? absl::StrCat(", ", once, " of them given once,") : "",
        " it must have ", batched, " * batch", extra > 0 ? absl::StrCat(" + ", extra) : "");
  }
  problem.features = features_->features;
  problem.id_dtype = request.ids.dtype;
  problem.id_count = request.ids.shape[0];
  problem.padding_id = request.padding_id;
  offset_count_ = bags + 1;
  skip_bad_ids_ = request.skip_bad_ids;
  return absl::OkStatus();
}

void Bags::AddTo(Workspace& workspace, BagsRequest& request) {
  report_ = workspace.AddMailbox(sizeof(kernels::LookupReport));
  offsets_ = workspace.AddOwnInput(offset_count_ * sizeof(int64_t));
  ids_ = workspace.AddInput(std::move(request.ids.bytes));
  if (request.weights) weights_ = workspace.AddInput(std::move(request.weights->bytes));
}

absl::Status Bags::Place(const Workspace& workspace, const BagsRequest& request,
                         kernels::LookupProblem& problem) const {
  const std::span offsets(reinterpret_cast<int64_t*>(workspace.host(offsets_)), offset_count_);
  problem.host_offsets = offsets;
  problem.offsets = reinterpret_cast<const int64_t*>(workspace.device(offsets_));
  problem.ids = workspace.device(ids_);
  problem.ids_in_host_memory = workspace.UsedInHostMemory(ids_);
  if (request.weights) problem.weights = reinterpret_cast<const float*>(workspace.device(weights_));
  problem.report = new (workspace.host(report_)) kernels::LookupReport;
  return ReadOffsets(request, problem.id_count, offsets);
}

absl::Status Bags::DescribeBadId(const Workspace& workspace,
                                 const kernels::LookupProblem& problem) const {
  const uint64_t position = problem.report->bad.first_position;
  int64_t id = 0;
  const size_t size = SizeOf(problem.id_dtype);
  SW_RETURN_IF_ERROR(
      workspace.Read(ids_, position * size, std::as_writable_bytes(std::span(&id, 1)).first(size)));
  if (problem.id_dtype == DType::kInt32) id = static_cast<int32_t>(id);

  const auto after = std::ranges::upper_bound(problem.host_offsets, static_cast<int64_t>(position));
  int64_t sample = after - problem.host_offsets.begin() - 1;
  size_t feature = 0;
  while (sample >= problem.features[feature].BagCount(problem.batch)) {
    sample -= problem.features[feature++].BagCount(problem.batch);
  }
  const Table& table = *features_->tables[feature];
  return Invalid("ids[", position, "] is ", id, ", in sample ", sample, " of feature ", feature,
                 " (", Quoted(table.spec.name), "); ids must be at least 0 and below that table's ",
                 table.view.row_count, " rows");
}

Work CountWork(const FeatureList& features, const kernels::LookupProblem& problem,
               size_t out_bytes) {
  Work work = {.memory_bytes = static_cast<double>(out_bytes), .ids = problem.id_count};
  const int64_t* first_bag = problem.host_offsets.data();
  const Work* row_cost = features.row_costs.data();
  for (const kernels::LookupFeature& feature : problem.features) {
    const int64_t* end = first_bag + feature.BagCount(problem.batch);
    const auto ids = static_cast<double>(*end - *first_bag);
    work.flops += ids * feature.table.dim;
    work.memory_bytes += ids * row_cost->memory_bytes;
    work.surcharge_bytes += ids * row_cost->surcharge_bytes;
    ++row_cost;
    first_bag = end;
  }
  return work;
}

}  // namespace sidewarp::server::embedding
