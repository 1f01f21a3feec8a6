#include "client/cpp/cluster/list_versions.h"

#include <algorithm>
#include <random>
#include <utility>

#include "client/cpp/cluster/failures.h"
#include "client/cpp/cluster/layout.h"
#include "client/cpp/cluster/shard_plan.h"
#include "client/cpp/remote/model_rpc.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::internal {
namespace {

uint64_t NewLoadId() {
  std::random_device system;
  return std::uniform_int_distribution<uint64_t>(1)(system);
}

// A member may lack the model, but it must say so.
absl::Status CheckAllAlive(const Members& members, const Survey& survey) {
  for (int i = 0; i < members.size(); ++i) {
    if (!IsModelMissing(survey[i].status()))
      SW_RETURN_IF_ERROR(members.OfShard(i, survey[i].status()));
  }
  return absl::OkStatus();
}

// Makes every member serve the load, and notes that in `survey`.
absl::Status Serve(const Members& members, const ShardLayout& layout, Survey& survey,
                   const Allowance& allowance) {
  for (int i = 0; i < members.size(); ++i) {
    if (survey[i]->version == layout.versions[i]) continue;
    survey[i] = members[i].RollBackModel(layout.model, layout.versions[i], allowance.rest());
    SW_RETURN_IF_ERROR(members.OfShard(i, survey[i].status()));
  }
  return absl::OkStatus();
}

// Takes a load back from the first `count` members, as far as they can be reached. One that failed
// may have taken it all the same, so each is asked. `load` is 0 for replicas.
void UndoLoad(const Members& members, const std::string& model, uint64_t load, const Survey& before,
              int count) {
  for (int i = 0; i < count; ++i) {
    const CallOptions options = {.timeout = std::chrono::seconds(10)};
    const absl::StatusOr<ModelStatus> now = members[i].DescribeModel(model, options);
    if (!now.ok() || now->shard.value_or(Shard()).load != load) continue;
    if (before[i].ok()) {
      members[i].RollBackModel(model, before[i]->version, options).IgnoreError();
    } else {
      members[i].UnloadModel(model, options).IgnoreError();
    }
  }
}

absl::Status LoadMember(const Client& member, const std::string& model,
                        const std::vector<TableSpec>& tables, const Client::TableReader& read,
                        const LoadOptions& options) {
  if (!options.shard) return member.StreamTables(model, tables, read, options).status();
  SW_ASSIGN_OR_RETURN(const std::vector<TableSource> sources,
                      SourcesOfShard(tables, read, *options.shard));
  return StreamSources(member, model, sources, options).status();
}

// Each has its own numbers, so all go to the older or to the newer of their two, as `first` does.
// Repeating a rollback that reached only some thus finishes it.
absl::Status RollBackReplicas(const Members& members, const Survey& survey,
                              const ModelStatus& first, int64_t version,
                              const Allowance& allowance) {
  if (version == 0) version = first.previous_version;
  const bool to_newer = version == std::max(first.version, first.previous_version);
  std::vector<int64_t> targets(members.size());
  for (int i = 0; i < members.size(); ++i) {
    if (!survey[i].ok()) continue;
    const auto [older, newer] = std::minmax(survey[i]->version, survey[i]->previous_version);
    targets[i] = to_newer ? newer : older;
    if (targets[i] != 0) continue;
    return absl::FailedPreconditionError(absl::StrCat(members.NameOf("server", i),
                                                      " has no previous version of model ",
                                                      Quoted(first.name), " to return to"));
  }
  for (int i = 0; i < members.size(); ++i) {
    if (!survey[i].ok() || survey[i]->version == targets[i]) continue;
    SW_RETURN_IF_ERROR(members.OfServer(
        i, members[i].RollBackModel(first.name, targets[i], allowance.rest()).status()));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status LoadOnAll(const Members& members, const std::string& model,
                       std::vector<TableSpec> tables, const Client::TableReader& read,
                       const LoadOptions& options, const Allowance& allowance) {
  if (options.drop_previous) {
    return Invalid(
        "drop_previous is set; on a list the previous version serves until all servers have the "
        "new one");
  }
  if (options.shard) return Invalid("shard is set; a list describes its shards itself");
  size_t total = 0;
  for (TableSpec& table : tables) {
    if (options.configure) options.configure(table);
    total += DataBytesOf(table);
  }
  LoadOptions each = {.device = options.device, .stop = options.stop};
  if (options.shard_by == ShardBy::kReplicate) {
    total *= members.size();
  } else {
    each.shard = Shard{.load = NewLoadId(), .count = members.size()};
    SW_ASSIGN_OR_RETURN(each.shard->tables, PlanShards(tables, options.shard_by, members.size()));
  }
  size_t sent_to_earlier = 0;
  size_t sent = 0;
  each.progress = [&](size_t sent_to_this, size_t /*total*/) {
    sent = sent_to_earlier + sent_to_this;
    if (options.progress) options.progress(sent, total);
  };

  // What an unfinished load has left must not push out the version that all hold.
  Survey before = TakeSurvey(members, model, allowance);
  SW_RETURN_IF_ERROR(CheckAllAlive(members, before));
  if (const auto agreed = AgreedLayouts(members, before); agreed.ok() && !agreed->empty()) {
    SW_RETURN_IF_ERROR(Serve(members, agreed->front(), before, allowance));
  }
  for (int i = 0; i < members.size(); ++i) {
    if (each.shard) each.shard->index = i;
    each.timeout = allowance.rest().timeout;
    sent_to_earlier = sent;
    const absl::Status status = LoadMember(members[i], model, tables, read, each);
    if (status.ok()) continue;
    UndoLoad(members, model, each.shard ? each.shard->load : 0, before, i + 1);
    return each.shard ? members.OfShard(i, status) : members.OfServer(i, status);
  }
  return absl::OkStatus();
}

absl::Status RollBackAll(const Members& members, const std::string& model, int64_t version,
                         const Allowance& allowance) {
  Survey survey = TakeSurvey(members, model, allowance);
  SW_RETURN_IF_ERROR(CheckAllAlive(members, survey));
  SW_ASSIGN_OR_RETURN(const std::vector<ShardLayout> layouts, AgreedLayouts(members, survey));
  SW_ASSIGN_OR_RETURN(const ModelStatus now, JoinStatuses(members, survey));
  if (version != 0 && version != now.version && version != now.previous_version) {
    return absl::FailedPreconditionError(absl::StrCat("version is ", version, "; model ",
                                                      Quoted(model), " serves ", now.version,
                                                      ", and that is not its previous one"));
  }
  if (!layouts.empty()) {
    // Shards that serve different loads first return to the one that is being read.
    const bool midway = std::ranges::any_of(survey, [&](const auto& held) {
      return !held->shard || held->shard->load != layouts[0].load;
    });
    const size_t target = version == now.version || (version == 0 && midway) ? 0 : 1;
    if (target < layouts.size()) return Serve(members, layouts[target], survey, allowance);
    return absl::FailedPreconditionError(absl::StrCat(
        "the shards of model ", Quoted(model), " have no previous version in common to return to"));
  }
  return RollBackReplicas(members, survey, now, version, allowance);
}

absl::Status UnloadAll(const Members& members, const std::string& model,
                       const Allowance& allowance) {
  const std::vector<absl::Status> answers = members.OnAll(
      [&](const Client& member) { return member.UnloadModel(model, allowance.rest()); });
  if (std::ranges::all_of(answers, IsModelMissing)) return answers[0];
  for (int i = 0; i < members.size(); ++i) {
    if (!IsModelMissing(answers[i])) SW_RETURN_IF_ERROR(members.OfServer(i, answers[i]));
  }
  return absl::OkStatus();
}

}  // namespace sidewarp::internal
