#include "server/embedding/model_builder.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "server/base/errors.h"
#include "sidewarp/safetensors.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::server::embedding {
namespace {

constexpr size_t kMaxNameBytes = 256;
constexpr size_t kMaxTables = 32768;  // Which also keeps the sum of their sizes from overflowing.

// Even an empty table has an address of its own.
size_t Footprint(size_t bytes) { return Arena::RoundUp(std::max<size_t>(bytes, 1)); }

absl::Status CheckName(std::string_view what, std::string_view name) {
  if (!name.empty() && name.size() <= kMaxNameBytes) return absl::OkStatus();
  return Invalid("the ", what, " name ", Quoted(name), " has ", name.size(),
                 " bytes; it must have from 1 to ", kMaxNameBytes);
}

absl::StatusOr<size_t> TableBytes(const TableSpec& spec) {
  SW_RETURN_IF_ERROR(CheckName("table", spec.name));
  const std::string field = absl::StrCat("table ", Quoted(spec.name));
  SW_RETURN_IF_ERROR(
      CheckType(field, spec.dtype, {DType::kFloat32, DType::kFloat16, DType::kBFloat16}));
  const Shape shape = {spec.rows, spec.dim};
  const std::optional<size_t> size = ByteSize(spec.dtype, shape);
  if (!size || spec.dim < 1 || spec.dim > std::numeric_limits<int32_t>::max()) {
    return Invalid(field, " has shape ", ShapeText(shape),
                   "; it must be [rows, dim], with dim from 1 to 2^31 - 1 and at most 2^48 bytes");
  }
  return *size;
}

absl::StatusOr<const PoolMember*> Place(std::string_view device, const DevicePool& pool) {
  if (!device.empty()) return pool.Find(device);
  const auto accepts = [](const PoolMember&) { return absl::OkStatus(); };
  return pool.Choose(accepts, [](const PoolMember& member) {
    return -static_cast<int64_t>(member.table_budget->limit() - member.table_budget->used());
  });
}

}  // namespace

absl::StatusOr<ModelBuilder> ModelBuilder::Start(std::string name, std::vector<TableSpec> specs,
                                                 std::string_view device, const DevicePool& pool) {
  SW_RETURN_IF_ERROR(CheckName("model", name));
  if (specs.empty() || specs.size() > kMaxTables) {
    return Invalid("tables has ", specs.size(), " entries; a model has from 1 to ", kMaxTables);
  }
  auto model = std::make_unique<Model>();
  std::vector<size_t> sizes;
  size_t total = 0;
  for (const TableSpec& spec : specs) {
    SW_ASSIGN_OR_RETURN(sizes.emplace_back(), TableBytes(spec));
    total += Footprint(sizes.back());
    if (!model->tables.try_emplace(spec.name).second) {
      return Invalid("table ", Quoted(spec.name), " is listed twice; names must be distinct");
    }
  }
  SW_ASSIGN_OR_RETURN(model->member, Place(device, pool));
  absl::StatusOr<Budget::Share> share = model->member->table_budget->Take(total);
  SW_RETURN_IF_ERROR(InContext(absl::StrCat("loading model ", Quoted(name)), share.status()));
  model->share = *std::move(share);
  SW_ASSIGN_OR_RETURN(model->memory, model->member->device->Allocate(total));

  ModelBuilder builder;
  SW_ASSIGN_OR_RETURN(builder.stream_, model->member->device->CreateStream());
  std::byte* next = model->memory.data();
  for (size_t i = 0; i < specs.size(); ++i) {
    model->tables[specs[i].name] = {.rows = next,
                                    .row_count = specs[i].rows,
                                    .dim = static_cast<int32_t>(specs[i].dim),
                                    .format = *RowFormatOf(specs[i].dtype)};
    builder.unfilled_.emplace_back(next, sizes[i]);
    next += Footprint(sizes[i]);
  }
  model->name = std::move(name);
  model->specs = std::move(specs);
  builder.model_ = std::move(model);
  builder.SkipFullTables();
  return builder;
}

absl::Status ModelBuilder::Append(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    if (table_ == unfilled_.size()) {
      return Invalid("data has at least ", bytes.size(),
                     " bytes more than the tables' shapes call for");
    }
    std::span<std::byte>& room = unfilled_[table_];
    const size_t size = std::min(bytes.size(), room.size());
    SW_RETURN_IF_ERROR(stream_->Copy(room.data(), bytes.data(), size));
    SW_RETURN_IF_ERROR(stream_->Synchronize());
    room = room.subspan(size);
    bytes = bytes.subspan(size);
    SkipFullTables();
  }
  return absl::OkStatus();
}

void ModelBuilder::SkipFullTables() {
  while (table_ < unfilled_.size() && unfilled_[table_].empty()) ++table_;
}

absl::StatusOr<std::unique_ptr<Model>> ModelBuilder::Finish() && {
  if (table_ == unfilled_.size()) return std::move(model_);
  return Invalid("data ended ", unfilled_[table_].size(), " bytes short of the end of table ",
                 Quoted(model_->specs[table_].name), "; nothing was loaded");
}

absl::StatusOr<std::unique_ptr<Model>> ReadModel(std::string name, const std::string& path,
                                                 const DevicePool& pool) {
  SW_ASSIGN_OR_RETURN(const SafetensorsFile file, SafetensorsFile::Open(path));
  SW_ASSIGN_OR_RETURN(const std::vector<SafetensorsFile::Entry> tables, EmbeddingTables(file));
  std::vector<TableSpec> specs;
  specs.reserve(tables.size());
  for (const auto& table : tables) {
    specs.push_back({table.name, table.dtype, table.shape[0], table.shape[1]});
  }
  SW_ASSIGN_OR_RETURN(ModelBuilder builder,
                      ModelBuilder::Start(std::move(name), std::move(specs), "", pool));
  std::vector<std::byte> buffer(size_t{4} << 20);
  for (const auto& table : tables) {
    for (size_t offset = 0; offset < table.size; offset += buffer.size()) {
      const auto piece = std::span(buffer).first(std::min(buffer.size(), table.size - offset));
      SW_RETURN_IF_ERROR(file.Read(table, offset, piece));
      SW_RETURN_IF_ERROR(builder.Append(piece));
    }
  }
  return std::move(builder).Finish();
}

}  // namespace sidewarp::server::embedding
