#include "server/embedding/upsert_job.h"

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "server/base/errors.h"
#include "server/embedding/table_rules.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::server::embedding {
namespace {

// Beyond this, reading the rows across PCIe would keep lookups waiting.
constexpr size_t kUpsertInPlaceBytes = size_t{256} << 10;
constexpr size_t kConvertedAtOnce = size_t{1} << 20;

// Copies a piece of `bytes` to the host, wherever they lie.
absl::Status ReadBytes(const Bytes& bytes, size_t offset, std::span<std::byte> into) {
  if (into.empty()) return absl::OkStatus();
  if (const auto* range = std::get_if<BufferRange>(&bytes)) {
    return range->buffer->Read(range->offset + offset, into);
  }
  CopyBytes(std::get<absl::Cord>(bytes).Subcord(offset, into.size()), into.data());
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::unique_ptr<UpsertJob>> UpsertJob::Admit(UpsertRequest& request,
                                                            const ModelStore& models) {
  auto job = std::make_unique<UpsertJob>();
  SW_RETURN_IF_ERROR(job->Aim(kUpsertOp, request.target, models));
  SW_ASSIGN_OR_RETURN(job->table_, job->model_->FindTable("table", request.table));
  job->sent_ids_ = std::move(request.ids);
  job->sent_rows_ = std::move(request.rows);
  SW_RETURN_IF_ERROR(job->CheckTensors());

  const size_t count = job->sent_ids_.shape[0];
  const size_t data_bytes = count * job->table_->spec.row_bytes;
  Workspace& workspace = job->workspace;
  const Workspace::Part ids = workspace.AddMailbox(count * sizeof(int64_t));
  const Workspace::Part rows = workspace.AddMailbox(count * sizeof(int64_t));
  const Workspace::Part data = workspace.AddOwnInput(data_bytes);
  const PoolMember& member = *job->model_->member;
  SW_RETURN_IF_ERROR(models.pool().Reserve(workspace, member, kUpsertInPlaceBytes));
  job->ids_ = {reinterpret_cast<int64_t*>(workspace.host(ids)), count};
  job->rows_ = {reinterpret_cast<int64_t*>(workspace.host(rows)), count};
  job->data_ = {workspace.host(data), data_bytes};
  job->problem_ = {.table = job->table_->view,
                   .count = std::ssize(job->ids_),
                   .rows = job->rows_.data(),
                   .keys = job->table_->spec.keyed ? job->ids_.data() : nullptr,
                   .data = workspace.device(data)};
  job->work = {.memory_bytes = 2 * static_cast<double>(data_bytes), .ids = job->problem_.count};
  SW_RETURN_IF_ERROR(CheckRowsProblems(member, {&job->problem_, 1}));
  return job;
}

absl::Status UpsertJob::CheckTensors() const {
  SW_RETURN_IF_ERROR(CheckType("ids", sent_ids_.dtype, {DType::kInt32, DType::kInt64}));
  SW_RETURN_IF_ERROR(CheckRank(sent_ids_, 1, "one axis"));
  const TableSpec& spec = table_->spec;
  if (sent_rows_.dtype != spec.dtype) {
    SW_RETURN_IF_ERROR(
        CheckType("rows", sent_rows_.dtype,
                  {DType::kFloat32, DType::kFloat16, DType::kBFloat16, DType::kUint8}));
  }
  const bool packed = sent_rows_.dtype == DType::kUint8;
  const Shape shape = {sent_ids_.shape[0], packed ? spec.row_bytes : spec.dim};
  if (sent_rows_.shape == shape) return absl::OkStatus();
  return Invalid("rows has shape ", ShapeText(sent_rows_.shape), "; it must be ", ShapeText(shape),
                 ": for each id, the ", packed ? "bytes" : "elements", " of a row of table ",
                 Quoted(spec.name));
}

bool UpsertJob::InputsReady() const {
  return std::ranges::all_of(std::array{&sent_ids_, &sent_rows_}, [](const Tensor* tensor) {
    const auto* range = std::get_if<BufferRange>(&tensor->bytes);
    return range == nullptr || range->buffer->Ready();
  });
}

absl::Status UpsertJob::CopyIds() {
  if (sent_ids_.dtype == DType::kInt64) {
    return ReadBytes(sent_ids_.bytes, 0, std::as_writable_bytes(ids_));
  }
  std::vector<int32_t> narrow(ids_.size());
  SW_RETURN_IF_ERROR(ReadBytes(sent_ids_.bytes, 0, std::as_writable_bytes(std::span(narrow))));
  std::ranges::copy(narrow, ids_.begin());
  return absl::OkStatus();
}

absl::Status UpsertJob::CopyRows() {
  const TableSpec& spec = table_->spec;
  const RowFormat format = RowFormatOf(sent_rows_.dtype).value_or(*spec.format);
  if (format == spec.format) return ReadBytes(sent_rows_.bytes, 0, data_);
  const size_t stride = RowBytes(format, spec.dim);
  const size_t step = kConvertedAtOnce / stride + 1;
  std::vector<std::byte> piece;
  for (size_t first = 0; first < ids_.size(); first += step) {
    piece.resize(std::min(step, ids_.size() - first) * stride);
    SW_RETURN_IF_ERROR(ReadBytes(sent_rows_.bytes, first * stride, piece));
    SW_RETURN_IF_ERROR(
        InContext("rows", ConvertRows(piece, {format, stride}, spec, static_cast<int64_t>(first),
                                      &data_[first * spec.row_bytes])));
  }
  return absl::OkStatus();
}

absl::Status UpsertJob::CheckRowNumbers() {
  const int64_t rows = table_->spec.rows;
  const auto bad = std::ranges::find_if(ids_, [&](int64_t id) { return id < 0 || id >= rows; });
  if (bad != ids_.end()) {
    return Invalid("ids[", bad - ids_.begin(), "] is ", *bad,
                   "; ids must be at least 0 and below the ", rows, " rows of table ",
                   Quoted(table_->spec.name));
  }
  std::ranges::copy(ids_, rows_.begin());
  kernels::DropRepeatedIds(ids_, rows_);
  return absl::OkStatus();
}

absl::Status UpsertJob::FindRowsOfKeys() {
  constexpr int64_t kNewKey = kernels::kNoRow - 1;
  kernels::RowsProblem find = problem_;
  find.action = kernels::RowsAction::kFindKeys;
  SW_RETURN_IF_ERROR(LaunchRowsProblems({&find, 1}));
  std::ranges::replace(rows_, kernels::kNoRow, kNewKey);
  kernels::DropRepeatedIds(ids_, rows_);
  const int64_t used = table_->rows;
  for (int64_t& row : rows_) {
    if (row == kNewKey) row = used + result_.new_keys++;
  }
  if (used + result_.new_keys <= table_->spec.capacity) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      absl::StrCat("ids has ", result_.new_keys, " new key(s), and table ",
                   Quoted(table_->spec.name), " has ", used, " of its capacity of ",
                   table_->spec.capacity, "; export the model and load it with a larger capacity"));
}

absl::Status UpsertJob::Apply() {
  SW_RETURN_IF_ERROR(CopyIds());
  SW_RETURN_IF_ERROR(CopyRows());
  SW_RETURN_IF_ERROR(table_->spec.keyed ? FindRowsOfKeys() : CheckRowNumbers());

  std::vector<int64_t> new_rows;
  std::vector<storage::Change> changes = {{table_->position, storage::Column::kRows, rows_, data_}};
  if (result_.new_keys > 0) {
    new_rows.assign(rows_.begin(), rows_.end());
    const int64_t used = table_->rows;
    std::ranges::replace_if(new_rows, [&](int64_t row) { return row < used; }, kernels::kNoRow);
    changes.push_back({table_->position, storage::Column::kKeys, new_rows, std::as_bytes(ids_)});
  }
  SW_RETURN_IF_ERROR(Store(changes));
  SW_RETURN_IF_ERROR(LaunchOnWorkspace());
  table_->rows += result_.new_keys;
  return absl::OkStatus();
}

absl::Status UpsertJob::Launch(std::span<const std::unique_ptr<Job>> /*batch*/,
                               const kernels::PlanMemory& plan, kernels::Stream& stream) const {
  return LaunchRows(*model_->member, {&problem_, 1}, plan, stream);
}

}  // namespace sidewarp::server::embedding
