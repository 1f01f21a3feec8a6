#include "client/cpp/cluster/sharded_export.h"

#include <algorithm>
#include <cstdio>
#include <random>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "client/cpp/cluster/failures.h"
#include "client/cpp/remote/model_rpc.h"
#include "sidewarp/status_macros.h"
#include "sidewarp/table_file_writer.h"
#include "sidewarp/table_files.h"

namespace sidewarp::internal {
namespace {

// For each table of the layout, its parts in the order of the shards.
using PartsOfTables = std::vector<std::vector<TableSource>>;

absl::StatusOr<std::vector<size_t>> ChosenTables(const ShardLayout& layout,
                                                 const std::vector<std::string>& names) {
  std::vector<size_t> chosen;
  for (size_t i = 0; names.empty() && i < layout.tables.size(); ++i) chosen.push_back(i);
  for (size_t i = 0; i < names.size(); ++i) {
    const std::string field = absl::StrCat("tables[", i, "]");
    SW_ASSIGN_OR_RETURN(const size_t position, layout.FindTable(field, names[i]));
    if (std::ranges::count(chosen, position) > 0)
      return Invalid(field, " is ", Quoted(names[i]), ", which is listed twice");
    chosen.push_back(position);
  }
  return chosen;
}

absl::Status FetchParts(const Client& member, const ShardLayout& layout, const std::string& path,
                        const ExportOptions& options, PartsOfTables& parts) {
  // The readers keep the file open, and so its data.
  const absl::Cleanup unlink = [&] { std::remove(path.c_str()); };
  SW_ASSIGN_OR_RETURN(const ModelStatus held, member.ExportModel(layout.model, path, options));
  if (!held.shard || held.shard->load != layout.load) {
    return absl::AbortedError("it serves another load; export again when the load has ended");
  }
  SW_ASSIGN_OR_RETURN(std::vector<TableSource> sources, OpenTableFiles({&path, 1}));
  for (const TableSpec& spec : held.tables) {
    SW_ASSIGN_OR_RETURN(const size_t position, layout.FindTable("an exported table", spec.name));
    const auto source =
        std::ranges::find(sources, spec.name, [](const TableSource& s) { return s.spec.name; });
    if (source == sources.end())
      return absl::InternalError(absl::StrCat(path, " lacks table ", Quoted(spec.name)));
    parts[position].push_back({spec, source->keys, source->rows, source->moments});
  }
  return absl::OkStatus();
}

// Without a reader, zeros.
absl::Status AppendSection(const ByteReader& read, size_t size, TableFileWriter& file) {
  constexpr size_t kAtOnce = size_t{1} << 20;
  std::vector<std::byte> piece;
  for (size_t offset = 0; offset < size; offset += kAtOnce) {
    piece.resize(std::min(kAtOnce, size - offset));
    if (read) SW_RETURN_IF_ERROR(read(offset, piece));
    SW_RETURN_IF_ERROR(file.Append(piece));
  }
  return absl::OkStatus();
}

absl::Status AppendTable(const TableSpec& whole, const std::vector<TableSource>& parts,
                         TableFileWriter& file) {
  for (const auto& [reader, size] : {std::pair(&TableSource::keys, &TableBytes::keys),
                                     std::pair(&TableSource::rows, &TableBytes::rows),
                                     std::pair(&TableSource::moments, &TableBytes::moments)}) {
    for (const TableSource& part : parts) {
      TableSpec spec = part.spec;
      spec.has_moments = whole.has_moments;  // A shard that no update has reached has none.
      SW_RETURN_IF_ERROR(
          AppendSection(part.*reader, StreamBytesOf(spec).value_or(TableBytes()).*size, file));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<ModelStatus> ExportShards(const Members& members, const ShardLayout& layout,
                                         const std::string& path, const ExportOptions& options,
                                         const Allowance& allowance) {
  SW_ASSIGN_OR_RETURN(const std::vector<size_t> chosen, ChosenTables(layout, options.tables));
  SW_ASSIGN_OR_RETURN(ModelStatus model,
                      JoinStatuses(members, TakeSurvey(members, layout.model, allowance)));
  size_t total = 0;
  for (const TableSpec& table : model.tables) {
    if (options.tables.empty() || std::ranges::count(options.tables, table.name) > 0)
      total += DataBytesOf(table);
  }
  size_t received = 0;
  PartsOfTables parts(layout.tables.size());
  for (int shard = 0; shard < layout.count(); ++shard) {
    ExportOptions ours = {.timeout = allowance.rest().timeout, .stop = options.stop};
    ours.progress = [&, earlier = received](size_t bytes, size_t /*total*/) {
      received = earlier + bytes;
      if (options.progress) options.progress(received, std::max(received, total));
    };
    for (const size_t position : chosen) {
      const ShardedTable& table = layout.tables[position];
      if (table.shard.value_or(shard) == shard) ours.tables.push_back(table.name);
    }
    if (ours.tables.empty()) continue;
    const std::string part_path = absl::StrCat(path, ".", std::random_device()(), ".safetensors");
    SW_RETURN_IF_ERROR(
        members.OfShard(shard, FetchParts(members[shard], layout, part_path, ours, parts)));
  }

  model.tables.clear();
  for (const size_t position : chosen) {
    if (parts[position].empty()) return absl::InternalError("the shards left a table out");
    TableSpec& whole = model.tables.emplace_back(parts[position][0].spec);
    for (size_t i = 1; i < parts[position].size(); ++i) AddPart(parts[position][i].spec, whole);
  }
  TableFileWriter file(path);
  SW_RETURN_IF_ERROR(file.Start(model.tables));
  for (size_t i = 0; i < chosen.size(); ++i)
    SW_RETURN_IF_ERROR(AppendTable(model.tables[i], parts[chosen[i]], file));
  SW_RETURN_IF_ERROR(file.Finish());
  return model;
}

}  // namespace sidewarp::internal
