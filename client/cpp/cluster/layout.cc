#include "client/cpp/cluster/layout.h"

#include <algorithm>
#include <set>
#include <utility>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "client/cpp/cluster/failures.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::internal {
namespace {

bool IsLoad(const std::optional<Shard>& shard, uint64_t load) {
  return shard && shard->load == load;
}

bool ServesAShard(const absl::StatusOr<ModelStatus>& answer) {
  return answer.ok() && answer->shard;
}

absl::Status CheckPlace(const Members& members, int index, const std::string& model,
                        const Shard& shard) {
  if (shard.index == index && shard.count == members.size()) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrFormat("%s holds shard %d of %d of model %s; list all the servers that it was "
                      "loaded on, in the same order",
                      members.NameOf("server", index), shard.index, shard.count, Quoted(model)));
}

// Nothing unless all hold the load. REQUIRES: all have answered.
std::optional<ShardLayout> LayoutOf(const Survey& survey, const Shard& first) {
  ShardLayout layout = {.model = survey[0]->name, .load = first.load, .tables = first.tables};
  for (size_t i = 0; i < layout.tables.size(); ++i) layout.positions[layout.tables[i].name] = i;
  layout.formats.resize(layout.tables.size());
  for (const absl::StatusOr<ModelStatus>& held : survey) {
    const bool serves = IsLoad(held->shard, first.load);
    if (!serves && !IsLoad(held->previous_shard, first.load)) return std::nullopt;
    layout.versions.push_back(serves ? held->version : held->previous_version);
    for (const TableSpec& part : held->tables) {
      const auto position = layout.positions.find(part.name);
      if (serves && position != layout.positions.end())
        layout.formats[position->second] = FormatOf(part);
    }
  }
  return layout;
}

absl::Status CheckAllAnswered(const Members& members, const Survey& survey) {
  for (int i = 0; i < members.size(); ++i) {
    if (!IsModelMissing(survey[i].status())) {
      SW_RETURN_IF_ERROR(members.OfShard(i, survey[i].status()));
      continue;
    }
    return absl::FailedPreconditionError(
        absl::StrCat(members.NameOf("shard", i),
                     " lacks its part of the model: a first load is under way, or the server has "
                     "restarted without --data-dir and the model has to be loaded again"));
  }
  return absl::OkStatus();
}

// That of the first member that has the model.
absl::StatusOr<ModelStatus> StatusOfReplicas(const Members& members, const Survey& survey) {
  for (const absl::StatusOr<ModelStatus>& answer : survey) {
    if (answer.ok() && !answer->shard) return answer;
  }
  for (int i = 0; i < members.size(); ++i) {
    if (!IsModelMissing(survey[i].status())) return members.OfServer(i, survey[i].status());
  }
  return survey[0];
}

std::vector<TableSpec> JoinTables(const ShardLayout& layout, const Survey& survey) {
  std::vector<TableSpec> tables;
  for (size_t i = 0; i < layout.tables.size(); ++i) {
    const ShardedTable& table = layout.tables[i];
    tables.push_back({.name = table.name,
                      .rows = table.rows,
                      .dim = table.dim,
                      .format = layout.formats[i],
                      .keyed = table.keyed});
  }
  // Servers describe only the tables that they serve.
  if (!std::ranges::all_of(survey,
                           [&](const auto& held) { return IsLoad(held->shard, layout.load); })) {
    return tables;
  }
  std::vector<bool> begun(tables.size());
  for (const absl::StatusOr<ModelStatus>& held : survey) {
    for (const TableSpec& part : held->tables) {
      const auto position = layout.positions.find(part.name);
      if (position == layout.positions.end()) continue;
      if (begun[position->second]) {
        AddPart(part, tables[position->second]);
      } else {
        tables[position->second] = part;
        begun[position->second] = true;
      }
    }
  }
  return tables;
}

}  // namespace

Survey TakeSurvey(const Members& members, const std::string& model, const Allowance& allowance) {
  return members.OnAll(
      [&](const Client& member) { return member.DescribeModel(model, allowance.rest()); });
}

absl::StatusOr<size_t> ShardLayout::FindTable(std::string_view field,
                                              const std::string& name) const {
  if (const auto found = positions.find(name); found != positions.end()) return found->second;
  constexpr size_t kMostShown = 8;
  std::string names;
  for (size_t i = 0; i < std::min(tables.size(), kMostShown); ++i) {
    absl::StrAppend(&names, i == 0 ? "" : ", ", Quoted(tables[i].name));
  }
  if (tables.size() > kMostShown)
    absl::StrAppend(&names, " and ", tables.size() - kMostShown, " more");
  return absl::NotFoundError(absl::StrCat(field, " is ", Quoted(name),
                                          ", which is no table of model ", Quoted(model),
                                          "; it has ", names));
}

absl::StatusOr<std::vector<ShardLayout>> AgreedLayouts(const Members& members,
                                                       const Survey& survey) {
  std::vector<ShardLayout> layouts;
  if (std::ranges::none_of(survey, ServesAShard)) return layouts;
  absl::Status complete = CheckAllAnswered(members, survey);
  for (const bool previous : {false, true}) {
    if (!complete.ok()) break;
    const std::optional<Shard>& first = previous ? survey[0]->previous_shard : survey[0]->shard;
    std::optional<ShardLayout> layout = first ? LayoutOf(survey, *first) : std::nullopt;
    if (!layout) continue;
    absl::Status placed;
    for (int i = 0; i < members.size(); ++i) {
      const ModelStatus& held = *survey[i];
      placed.Update(
          CheckPlace(members, i, held.name,
                     IsLoad(held.shard, first->load) ? *held.shard : *held.previous_shard));
    }
    if (placed.ok()) layouts.push_back(*std::move(layout));
  }
  if (!layouts.empty()) return layouts;

  // Replicas that are being replaced by shards go on serving.
  if (std::ranges::any_of(survey, [](const auto& held) { return held.ok() && !held->shard; }))
    return layouts;
  for (int i = 0; i < members.size(); ++i) {
    if (ServesAShard(survey[i]))
      SW_RETURN_IF_ERROR(CheckPlace(members, i, survey[i]->name, *survey[i]->shard));
  }
  SW_RETURN_IF_ERROR(complete);
  return absl::FailedPreconditionError(absl::StrCat("the shards of model ", Quoted(survey[0]->name),
                                                    " have no load in common; load it again"));
}

absl::StatusOr<ModelStatus> JoinStatuses(const Members& members, const Survey& survey) {
  SW_ASSIGN_OR_RETURN(const std::vector<ShardLayout> layouts, AgreedLayouts(members, survey));
  if (layouts.empty()) return StatusOfReplicas(members, survey);
  const ShardLayout& layout = layouts[0];
  ModelStatus joined = {
      .name = layout.model,
      .version = layout.version(),
      .tables = JoinTables(layout, survey),
      .previous_version = layouts.size() > 1 ? layouts[1].version() : 0,
      .shard = Shard{.load = layout.load, .count = layout.count(), .tables = layout.tables}};
  std::set<std::string> devices;
  for (int i = 0; i < members.size(); ++i) {
    const ModelStatus& held = *survey[i];
    devices.insert(held.device);
    joined.size_bytes += held.size_bytes;
    joined.host_bytes += held.host_bytes;
    joined.writes = std::max(joined.writes, held.writes);
    if (!held.failure.empty())
      joined.failure = absl::StrCat(members.NameOf("shard", i), ": ", held.failure);
  }
  joined.device = absl::StrJoin(devices, ",");
  return joined;
}

void AddPart(const TableSpec& part, TableSpec& whole) {
  whole.rows += part.rows;
  whole.capacity += part.capacity;
  if (part.cache_rows) whole.cache_rows = whole.cache_rows.value_or(0) + *part.cache_rows;
  whole.has_moments |= part.has_moments;
}

}  // namespace sidewarp::internal
