// A fixed list of servers: decides for each call whether it goes to any, to all or to shards.
#include <algorithm>
#include <memory>
#include <utility>

#include "client/cpp/cluster/allowance.h"
#include "client/cpp/cluster/cluster.h"
#include "client/cpp/cluster/failures.h"
#include "client/cpp/cluster/host_tensors.h"
#include "client/cpp/cluster/kept_bags.h"
#include "client/cpp/cluster/layout_cache.h"
#include "client/cpp/cluster/list_status.h"
#include "client/cpp/cluster/list_versions.h"
#include "client/cpp/cluster/list_writes.h"
#include "client/cpp/cluster/members.h"
#include "client/cpp/cluster/sharded_export.h"
#include "client/cpp/cluster/sharded_lookup.h"
#include "client/cpp/cluster/workers.h"
#include "client/cpp/deadline.h"
#include "client/cpp/write_calls.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::internal {
namespace {

bool LacksWhatIsAsked(const absl::Status& status) {
  return IsModelMissing(status) || IsOnlyAShard(status) || IsVersionGone(status);
}

class ServerList final : public Cluster {
 public:
  explicit ServerList(std::vector<Client> members) : members_(std::move(members)) {}

  void Send(Call& call) override { workers_.Run(*this, call); }

  std::vector<Client> members() const override { return members_.clients(); }

  absl::StatusOr<AttentionResult> Attention(const AttentionRequest& request,
                                            const CallOptions& options) override {
    SW_RETURN_IF_ERROR(CheckInHostMemory(request));
    const Allowance allowance(options);
    return members_.OnAny(
        [&](const Client& member) { return member.Attention(request, allowance.rest()); });
  }

  absl::StatusOr<PingResult> Ping(const PingRequest& request, const CallOptions& options) override {
    const Allowance allowance(options);
    return members_.OnAny(
        [&](const Client& member) { return member.Ping(request, allowance.rest()); });
  }

  absl::StatusOr<KvCache> CreateKvCache(const KvCacheSpec& spec,
                                        const CallOptions& options) override {
    if (!spec.server.empty()) {
      const auto owner = std::ranges::find(members_.clients(), spec.server, &Client::address);
      if (owner != members_.clients().end()) return owner->CreateKvCache(spec, options);
      return Invalid("server is ", Quoted(spec.server), ", which is not in the list");
    }
    const Allowance allowance(options);
    return members_.OnAny(
        [&](const Client& member) { return member.CreateKvCache(spec, allowance.rest()); },
        absl::IsResourceExhausted);
  }

  absl::StatusOr<LookupResult> Lookup(const LookupRequest& request,
                                      const CallOptions& options) override {
    SW_RETURN_IF_ERROR(CheckInHostMemory(request));
    if (!request.keep_ids) return LookUp(request, Allowance(options));
    LookupRequest plain = request;
    plain.keep_ids = false;
    SW_ASSIGN_OR_RETURN(LookupResult result, LookUp(plain, Allowance(options)));
    const bool sharded = layouts_.Find(request.model) != nullptr;
    SW_ASSIGN_OR_RETURN(result.kept_ids, kept_.Keep(request, sharded ? result.model_version : 0));
    return result;
  }

  absl::StatusOr<WriteResult> Upsert(const UpsertRequest& request,
                                     const CallOptions& options) override {
    return Write(request, Allowance(options));
  }

  absl::StatusOr<WriteResult> Update(const UpdateRequest& request,
                                     const CallOptions& options) override {
    return Write(request, Allowance(options));
  }

  absl::StatusOr<ModelStatus> StreamTables(const std::string& model,
                                           const std::vector<TableSpec>& tables,
                                           const Client::TableReader& read,
                                           const LoadOptions& options) override {
    const Allowance allowance(options);
    SW_RETURN_IF_ERROR(LoadOnAll(members_, model, tables, read, options, allowance));
    return DescribeChanged(model, allowance);
  }

  absl::StatusOr<ModelStatus> RollBackModel(const std::string& model, int64_t version,
                                            const CallOptions& options) override {
    const Allowance allowance(options);
    SW_RETURN_IF_ERROR(RollBackAll(members_, model, version, allowance));
    return DescribeChanged(model, allowance);
  }

  absl::Status UnloadModel(const std::string& model, const CallOptions& options) override {
    absl::Status status = UnloadAll(members_, model, Allowance(options));
    layouts_.Forget(model);
    return status;
  }

  absl::StatusOr<ModelStatus> ExportModel(const std::string& model, const std::string& path,
                                          const ExportOptions& options) override {
    const Allowance allowance(options);
    SW_ASSIGN_OR_RETURN(const std::shared_ptr<const ShardLayout> layout,
                        layouts_.Refresh(model, allowance));
    if (layout != nullptr) return ExportShards(members_, *layout, path, options, allowance);
    const auto from = [&](const Client& member) -> absl::StatusOr<ModelStatus> {
      SW_ASSIGN_OR_RETURN(const ModelStatus held, member.DescribeModel(model, allowance.rest()));
      if (held.shard) return absl::FailedPreconditionError("the server holds only a shard");
      ExportOptions rest = options;
      rest.timeout = allowance.rest().timeout;
      return member.ExportModel(model, path, rest);
    };
    return members_.OnAny(from, LacksWhatIsAsked);
  }

  absl::StatusOr<ModelStatus> DescribeModel(const std::string& model,
                                            const CallOptions& options) override {
    return JoinStatuses(members_, TakeSurvey(members_, model, Allowance(options)));
  }

  absl::StatusOr<ServerStatus> GetStatus(const CallOptions& options) override {
    return StatusOfAll(members_, Allowance(options));
  }

  absl::StatusOr<std::string> GetMetrics(const CallOptions& /*options*/) override {
    return absl::FailedPreconditionError(
        "each server of a list has metrics of its own; ask each of members()");
  }

 private:
  absl::StatusOr<ModelStatus> DescribeChanged(const std::string& model,
                                              const Allowance& allowance) {
    layouts_.Forget(model);
    SW_RETURN_IF_ERROR(layouts_.Refresh(model, allowance).status());
    return DescribeModel(model, allowance.rest());
  }

  absl::StatusOr<LookupResult> LookUp(const LookupRequest& request, const Allowance& allowance) {
    const auto on_replicas = [&] {
      return members_.OnAny(
          [&](const Client& member) { return member.Lookup(request, allowance.rest()); },
          LacksWhatIsAsked);
    };
    const auto on_shards = [&](const ShardLayout& layout) {
      absl::StatusOr<LookupResult> result = LookUpShards(members_, layout, request, allowance);
      if (!result.ok() || !result->superseded) return result;
      layouts_.RefreshIfDue(request.model, allowance);
      const std::shared_ptr<const ShardLayout> served = layouts_.Find(request.model);
      result->superseded = request.model_version != 0 &&
                           (served == nullptr || served->version() != request.model_version);
      return result;
    };
    return Dispatch(request, allowance, on_replicas, on_shards);
  }

  template <class Request>
  absl::StatusOr<WriteResult> Write(Request request, const Allowance& allowance) {
    if (!request.token) request.token = NewWriteToken();
    absl::StatusOr<WriteResult> result = [&]() -> absl::StatusOr<WriteResult> {
      SW_RETURN_IF_ERROR(CheckInHostMemory(request));
      if constexpr (std::is_same_v<Request, UpdateRequest>) {
        if (request.kept_ids != 0) SW_RETURN_IF_ERROR(kept_.Restore(request));
      }
      return Dispatch(
          request, allowance, [&] { return WriteToReplicas(members_, request, allowance); },
          [&](const ShardLayout& layout) {
            return WriteToShards(members_, layout, request, allowance);
          });
    }();
    if (result.ok()) return result;
    return WithToken(result.status(), *request.token);
  }

  // That of the request's model_version, or null for replicas. As on one server, only a lookup may
  // name the previous version.
  template <class Request>
  absl::StatusOr<std::shared_ptr<const ShardLayout>> LayoutNamedBy(const Request& request,
                                                                   const Allowance& allowance) {
    const int64_t wanted = request.model_version;
    const auto find = [&](std::shared_ptr<const ShardLayout> served) {
      if (served != nullptr && served->version() == wanted) return served;
      return std::is_same_v<Request, LookupRequest> ? layouts_.FindVersion(request.model, wanted)
                                                    : nullptr;
    };
    if (auto known = find(layouts_.Find(request.model))) return known;
    SW_ASSIGN_OR_RETURN(std::shared_ptr<const ShardLayout> served,
                        layouts_.Refresh(request.model, allowance));
    if (served == nullptr) return served;
    if (auto known = find(served)) return known;
    return absl::FailedPreconditionError(absl::StrCat("version gone: model_version is ", wanted,
                                                      "; model ", Quoted(request.model),
                                                      " serves version ", served->version()));
  }

  // Runs a call by the layout that is known, and again if its failure may be that layout's fault.
  // A write thus waits a second or so for a load that some shards have taken and others not yet.
  template <class Request, class OnReplicas, class OnShards>
  std::invoke_result_t<OnReplicas> Dispatch(const Request& request, const Allowance& allowance,
                                            OnReplicas on_replicas, OnShards on_shards) {
    constexpr int kMostAttempts = 32;
    if (request.model_version != 0) {
      SW_ASSIGN_OR_RETURN(const auto named, LayoutNamedBy(request, allowance));
      return named == nullptr ? on_replicas() : on_shards(*named);
    }
    std::shared_ptr<const ShardLayout> layout = layouts_.Find(request.model);
    for (int attempts = 1;; ++attempts) {
      auto result = layout == nullptr ? on_replicas() : on_shards(*layout);
      const absl::Status& status = result.status();
      if (status.ok()) return result;
      const bool outdated = layout == nullptr ? IsOnlyAShard(status)
                                              : IsVersionGone(status) || IsModelMissing(status);
      if (attempts == kMostAttempts) {
        if (!outdated) return result;
        return absl::Status(
            status.code(),
            absl::StrCat(status.message(), "; the servers do not all serve one load of model ",
                         Quoted(request.model),
                         ": wait for its load to end, or load it again or roll it back"));
      }
      if (outdated) {
        if (attempts > 1) PauseBeforeRetry(attempts - 2);
        SW_ASSIGN_OR_RETURN(layout, layouts_.Refresh(request.model, allowance));
        continue;
      }
      // A later load may have the table or the row that the request names.
      if (layout == nullptr || !(absl::IsInvalidArgument(status) || absl::IsNotFound(status)))
        return result;
      const auto fresh = layouts_.Refresh(request.model, allowance.AtMost(std::chrono::seconds(2)));
      if (!fresh.ok() || (*fresh != nullptr && (*fresh)->load == layout->load)) return result;
      layout = *fresh;
    }
  }

  Members members_;
  LayoutCache layouts_{members_};
  KeptBags kept_;
  Workers workers_;
};

}  // namespace

std::shared_ptr<Cluster> NewServerList(std::vector<Client> members) {
  return std::make_shared<ServerList>(std::move(members));
}

}  // namespace sidewarp::internal
