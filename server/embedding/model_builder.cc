#include "server/embedding/model_builder.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "server/base/errors.h"
#include "server/embedding/lone_launch.h"
#include "server/embedding/model_memory.h"
#include "sidewarp/status_macros.h"
#include "sidewarp/table_files.h"

namespace sidewarp::server::embedding {
namespace {

constexpr size_t kLoadPieceBytes = size_t{1} << 20;
// Lookups wait behind each launch that adds keys.
constexpr size_t kKeysAtOnce = 8192;

absl::StatusOr<const PoolMember*> Place(std::string_view device, const ModelStore& store) {
  if (!device.empty()) return store.pool().Find(device);
  const auto accepts = [](const PoolMember&) { return absl::OkStatus(); };
  return store.pool().Choose(accepts, [&](const PoolMember& member) {
    return -static_cast<int64_t>(store.RoomIn(*member.table_budget));
  });
}

absl::Status AddTables(const std::vector<TableSpec>& specs, Model& model) {
  if (specs.empty() && model.shard.empty()) {
    return Invalid("tables has 0 entries; a model has at least 1");
  }
  for (const TableSpec& sent : specs) {
    Table& table = model.tables.emplace_back();
    SW_ASSIGN_OR_RETURN(table.spec, SpecToStore(sent));
    table.position = model.tables.size() - 1;
    table.rows = sent.rows;
    if (!model.tables_by_name.emplace(sent.name, &table).second) {
      return Invalid("table ", Quoted(sent.name), " is listed twice; names must be distinct");
    }
  }
  return absl::OkStatus();
}

std::vector<storage::StoredTable> StoredTablesOf(const Model& model) {
  std::vector<storage::StoredTable> stored;
  for (const Table& table : model.tables) {
    const TableSpec& spec = table.spec;
    stored.push_back({.name = spec.name,
                      .format = std::string(NameOf(*spec.format)),
                      .rows = spec.rows,
                      .dim = spec.dim,
                      .row_bytes = spec.row_bytes,
                      .keyed = spec.keyed,
                      .capacity = spec.capacity,
                      .in_host_memory = spec.in_host_memory,
                      .cache_rows = spec.cache_rows.value_or(0),
                      .has_moments = spec.has_moments});
  }
  return stored;
}

std::byte* RowsOf(const Table& table) {
  return static_cast<std::byte*>(const_cast<void*>(table.view.rows));
}

}  // namespace

absl::StatusOr<ModelBuilder> ModelBuilder::Start(const LoadRequest& request, ModelStore& store) {
  SW_RETURN_IF_ERROR(CheckName("model", request.model));
  if (request.stored == nullptr) {
    SW_RETURN_IF_ERROR(store.CheckLimits(request.model, request.tables.size()));
  }
  const auto model = std::make_shared<Model>();
  model->name = request.model;
  model->asked_device = request.device;
  model->shard = request.shard;
  model->stored = request.stored;
  SW_RETURN_IF_ERROR(AddTables(request.tables, *model));
  SW_ASSIGN_OR_RETURN(model->member, Place(request.device, store));
  SW_ASSIGN_OR_RETURN(Staging staging, Staging::Create(*model->member->device));
  SW_RETURN_IF_ERROR(InContext(absl::StrCat("loading model ", Quoted(model->name)),
                               AllocateTables(*model, store, staging)));

  ModelBuilder builder(model, std::move(staging));
  model->version = request.stored != nullptr ? request.stored->number() : store.NextVersion(*model);
  if (store.folder() != nullptr && request.stored == nullptr) {
    SW_ASSIGN_OR_RETURN(builder.writer_, store.folder()->StartVersion(
                                             model->version, StoredTablesOf(*model), model->shard));
  }
  for (Table& table : model->tables) builder.AddParts(request.tables[table.position], table);
  SW_RETURN_IF_ERROR(builder.SkipWhatNeedsNoData());
  return builder;
}

void ModelBuilder::AddParts(const TableSpec& sent, Table& table) {
  const RowFormat format = *FormatOf(sent);
  const auto add = [&](Part::Kind kind, int64_t unit, int64_t units) {
    parts_.push_back(
        {&table, kind, {format, static_cast<size_t>(unit)}, static_cast<size_t>(units)});
  };
  if (sent.keyed) add(Part::Kind::kKeys, sizeof(int64_t), sent.rows);
  const int64_t stride = sent.row_bytes == 0 ? RowBytes(format, sent.dim) : sent.row_bytes;
  if (sent.zeros || (format == table.view.format && stride == table.spec.row_bytes)) {
    add(sent.zeros ? Part::Kind::kZeros : Part::Kind::kRows, 1, sent.rows * table.spec.row_bytes);
  } else {
    add(Part::Kind::kRowsToConvert, stride, sent.rows);
  }
  if (sent.has_moments) add(Part::Kind::kMoments, sizeof(float), sent.rows);
}

absl::Status ModelBuilder::Append(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    if (parts_.empty()) {
      return Invalid("data has at least ", bytes.size(),
                     " bytes more than the tables' shapes call for");
    }
    const Part& part = parts_.front();
    const size_t unit = part.layout.stride;
    size_t size = 0;
    if (broken_unit_.empty() && bytes.size() >= unit) {
      const size_t most = part.kind == Part::Kind::kKeys ? kKeysAtOnce : kLoadPieceBytes / unit + 1;
      size = std::min({bytes.size() / unit, part.units - part.done, most}) * unit;
      SW_RETURN_IF_ERROR(Take(bytes.first(size)));
    } else {
      size = std::min(bytes.size(), unit - broken_unit_.size());
      broken_unit_.insert(broken_unit_.end(), bytes.data(), bytes.data() + size);
      if (broken_unit_.size() == unit) SW_RETURN_IF_ERROR(Take(std::exchange(broken_unit_, {})));
    }
    bytes = bytes.subspan(size);
  }
  return absl::OkStatus();
}

absl::Status ModelBuilder::Take(std::span<const std::byte> units) {
  Part& part = parts_.front();
  const Table& table = *part.table;
  const size_t count = units.size() / part.layout.stride;
  absl::Status status;
  if (part.kind == Part::Kind::kKeys) {
    status = TakeKeys(part, units);
  } else if (part.kind == Part::Kind::kMoments) {
    status = staging_.Upload(reinterpret_cast<std::byte*>(table.moments + part.done), units);
  } else if (part.kind == Part::Kind::kRows) {
    status = TakeRows(table, part.done, units);
  } else {
    converted_.resize(count * table.spec.row_bytes);
    status = ConvertRows(units, part.layout, table.spec, static_cast<int64_t>(part.done),
                         converted_.data());
    units = converted_;
    if (status.ok()) status = TakeRows(table, part.done * table.spec.row_bytes, units);
  }
  if (!status.ok()) return InContext(absl::StrCat("table ", Quoted(table.spec.name)), status);
  SW_RETURN_IF_ERROR(Store(units));
  part.done += count;
  return SkipWhatNeedsNoData();
}

// The map is built on the device, so that it takes no host memory.
absl::Status ModelBuilder::TakeKeys(const Part& part, std::span<const std::byte> bytes) {
  const size_t count = bytes.size() / sizeof(int64_t);
  SW_ASSIGN_OR_RETURN(std::byte* const pinned, staging_.Pinned(2 * kKeysAtOnce * sizeof(int64_t)));
  std::ranges::copy(bytes, pinned);
  const std::span keys(reinterpret_cast<int64_t*>(pinned), count);
  const std::span rows(keys.data() + kKeysAtOnce, count);
  kernels::RowsProblem problem = {.action = kernels::RowsAction::kFindKeys,
                                  .table = part.table->view,
                                  .count = std::ssize(keys),
                                  .rows = rows.data(),
                                  .keys = keys.data()};
  const LoneLaunch launch = {.member = *model_->member};
  SW_RETURN_IF_ERROR(CheckRowsProblems(launch.member, {&problem, 1}));
  SW_RETURN_IF_ERROR(launch.Run({&problem, 1}));
  const auto repeated = [&](auto row) {
    return Invalid("keys[", part.done + (row - rows.begin()), "] is ", keys[row - rows.begin()],
                   ", which is listed twice; keys must be distinct");
  };
  const auto known = std::ranges::find_if(rows, [](int64_t row) { return row != kernels::kNoRow; });
  if (known != rows.end()) return repeated(known);
  std::iota(rows.begin(), rows.end(), static_cast<int64_t>(part.done));
  kernels::DropRepeatedIds(keys, rows);
  if (const auto again = std::ranges::find(rows, kernels::kNoRow); again != rows.end()) {
    return repeated(again);
  }
  problem.action = kernels::RowsAction::kWrite;
  return launch.Run({&problem, 1});
}

absl::Status ModelBuilder::TakeRows(const Table& table, size_t offset,
                                    std::span<const std::byte> bytes) {
  if (!table.spec.in_host_memory) return staging_.Upload(RowsOf(table) + offset, bytes);
  std::ranges::copy(bytes, RowsOf(table) + offset);
  return absl::OkStatus();
}

// In every format, bytes of 0 stand for zeros.
absl::Status ModelBuilder::MakeZeros(const Part& part) {
  if (!part.table->spec.in_host_memory) {
    SW_RETURN_IF_ERROR(staging_.Fill({RowsOf(*part.table), part.units}, std::byte{0}));
  }
  converted_.assign(std::min(kLoadPieceBytes, part.units), std::byte{0});
  for (size_t done = 0; done < part.units; done += kLoadPieceBytes) {
    SW_RETURN_IF_ERROR(
        Store(std::span(converted_).first(std::min(kLoadPieceBytes, part.units - done))));
  }
  return absl::OkStatus();
}

absl::Status ModelBuilder::Store(std::span<const std::byte> bytes) {
  return writer_ == nullptr ? absl::OkStatus() : writer_->Append(bytes);
}

absl::Status ModelBuilder::SkipWhatNeedsNoData() {
  for (; !parts_.empty(); parts_.pop_front()) {
    const Part& part = parts_.front();
    if (part.kind == Part::Kind::kZeros) {
      SW_RETURN_IF_ERROR(MakeZeros(part));
    } else if (part.done < part.units) {
      break;
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<Model>> ModelBuilder::Finish() && {
  if (!parts_.empty()) {
    const Table* table = parts_.front().table;
    size_t missing = -broken_unit_.size();
    for (const Part& part : parts_) {
      if (part.table != table || part.kind == Part::Kind::kZeros) continue;
      missing += (part.units - part.done) * part.layout.stride;
    }
    return Invalid("data ended ", missing, " bytes short of the end of table ",
                   Quoted(table->spec.name), "; nothing was loaded");
  }
  SW_RETURN_IF_ERROR(PinHostRows(*model_));
  if (writer_ != nullptr) {
    SW_ASSIGN_OR_RETURN(model_->stored, writer_->Finish());
  }
  return std::move(model_);
}

absl::StatusOr<std::shared_ptr<Model>> ReadModel(const std::string& name, const std::string& path,
                                                 ModelStore& store) {
  SW_ASSIGN_OR_RETURN(const std::vector<TableSource> tables, OpenTableFiles({&path, 1}));
  LoadRequest request = {.model = name};
  for (const TableSource& table : tables) request.tables.push_back(table.spec);
  SW_ASSIGN_OR_RETURN(ModelBuilder builder, ModelBuilder::Start(request, store));
  std::vector<std::byte> buffer(kLoadPieceBytes);
  for (const TableSource& table : tables) {
    const size_t size = StreamBytesOf(table.spec).value_or(TableBytes()).total();
    for (size_t offset = 0; offset < size; offset += buffer.size()) {
      const auto piece = std::span(buffer).first(std::min(buffer.size(), size - offset));
      SW_RETURN_IF_ERROR(table.Read(offset, piece));
      SW_RETURN_IF_ERROR(builder.Append(piece));
    }
  }
  return std::move(builder).Finish();
}

}  // namespace sidewarp::server::embedding
