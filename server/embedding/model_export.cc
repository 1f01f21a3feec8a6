#include "server/embedding/model_export.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "server/base/errors.h"
#include "server/embedding/lone_launch.h"
#include "server/embedding/staging.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::server::embedding {
namespace {

constexpr size_t kExportPieceBytes = size_t{1} << 20;

absl::Status ReaderGone() { return absl::CancelledError("the export was cancelled"); }

absl::StatusOr<std::vector<const Table*>> ChooseTables(const Model& model,
                                                       std::span<const std::string_view> names) {
  std::vector<const Table*> tables;
  absl::flat_hash_set<std::string_view> seen;
  for (const std::string_view name : names) {
    const std::string field = absl::StrCat("tables[", tables.size(), "]");
    SW_ASSIGN_OR_RETURN(tables.emplace_back(), model.FindTable(field, name));
    if (!seen.insert(name).second) {
      return Invalid(field, " is ", Quoted(name),
                     ", which is listed twice; names must be distinct");
    }
  }
  if (!names.empty()) return tables;
  for (const Table& table : model.tables) tables.push_back(&table);
  return tables;
}

struct Exporter {
  absl::Status SendTable(const Table& table, const TableSpec& spec);
  absl::Status SendKeys(const Table& table, size_t bytes);
  absl::Status SendRange(const void* from, size_t bytes, bool in_host_memory = false);

  const PoolMember& member;
  Staging staging;
  WriteQueue::Turn& turn;
  ExportSink& sink;
};

absl::Status Exporter::SendTable(const Table& table, const TableSpec& spec) {
  const TableBytes sizes = StreamBytesOf(spec).value_or(TableBytes());
  if (sizes.keys > 0) SW_RETURN_IF_ERROR(SendKeys(table, sizes.keys));
  SW_RETURN_IF_ERROR(SendRange(table.view.rows, sizes.rows, spec.in_host_memory));
  return SendRange(table.moments, sizes.moments);
}

absl::Status Exporter::SendKeys(const Table& table, size_t bytes) {
  SW_ASSIGN_OR_RETURN(const kernels::Allocation keys, member.device->Allocate(bytes));
  SW_RETURN_IF_ERROR(turn.Renew());
  const kernels::RowsProblem problem = {.action = kernels::RowsAction::kListKeys,
                                        .table = table.view,
                                        .count = static_cast<int64_t>(bytes / sizeof(int64_t)),
                                        .keys = reinterpret_cast<int64_t*>(keys.data())};
  const Work work = {
      .memory_bytes = static_cast<double>(table.view.keys.slot_count * sizeof(kernels::KeySlot))};
  SW_RETURN_IF_ERROR((LoneLaunch{.member = member, .work = work}.Run({&problem, 1})));
  return SendRange(keys.data(), bytes);
}

absl::Status Exporter::SendRange(const void* from, size_t bytes, bool in_host_memory) {
  for (size_t done = 0; done < bytes; done += kExportPieceBytes) {
    std::string piece(std::min(kExportPieceBytes, bytes - done), '\0');
    const std::span into = std::as_writable_bytes(std::span(piece));
    const std::byte* const start = static_cast<const std::byte*>(from) + done;
    SW_RETURN_IF_ERROR(turn.Renew());
    if (in_host_memory) {
      std::copy_n(start, into.size(), into.data());
    } else {
      SW_RETURN_IF_ERROR(staging.Download(start, into));
    }
    SW_RETURN_IF_ERROR(turn.Renew());  // No write came in between.
    if (!sink.Send(std::move(piece))) return ReaderGone();
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status ExportTables(const Model& model, std::span<const std::string_view> names,
                          WriteQueue& writes, ExportSink& sink) {
  SW_ASSIGN_OR_RETURN(const std::vector<const Table*> tables, ChooseTables(model, names));
  SW_RETURN_IF_ERROR(model.member->executor->failure());
  SW_ASSIGN_OR_RETURN(Staging staging, Staging::Create(*model.member->device));
  WriteQueue::Turn turn(writes, model);
  SW_RETURN_IF_ERROR(turn.Await([&] { return sink.cancelled(); }));
  std::vector<TableSpec> specs;
  specs.reserve(tables.size());
  for (const Table* table : tables) specs.push_back(table->CurrentSpec());
  if (!sink.Describe(specs)) return ReaderGone();
  Exporter exporter = {*model.member, std::move(staging), turn, sink};
  for (size_t i = 0; i < tables.size(); ++i) {
    SW_RETURN_IF_ERROR(exporter.SendTable(*tables[i], specs[i]));
  }
  return absl::OkStatus();
}

}  // namespace sidewarp::server::embedding
