// A name that gRPC resolves to replicas. gRPC spreads and retries the calls that any of them can
// take; the rest go to one, by the address that it gives for itself.
#include <memory>
#include <string>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "client/cpp/cluster/allowance.h"
#include "client/cpp/cluster/cluster.h"
#include "client/cpp/cluster/failures.h"
#include "client/cpp/cluster/host_tensors.h"
#include "client/cpp/cluster/workers.h"
#include "client/cpp/remote/connect.h"
#include "client/cpp/remote/grpc_route.h"
#include "sidewarp/mutex.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::internal {
namespace {

class BalancedName final : public Cluster {
 public:
  BalancedName(Client front, ClientOptions options)
      : front_(std::move(front)), options_(std::move(options)) {}

  void Send(Call& call) override { workers_.Run(*this, call); }

  std::vector<Client> members() const override { return {front_}; }

  absl::StatusOr<AttentionResult> Attention(const AttentionRequest& request,
                                            const CallOptions& options) override {
    SW_RETURN_IF_ERROR(CheckInHostMemory(request));
    return Spread(&Client::Attention, request, Allowance(options));
  }

  absl::StatusOr<LookupResult> Lookup(const LookupRequest& request,
                                      const CallOptions& options) override {
    if (request.keep_ids) return Refuse("keep ids for an update");
    SW_RETURN_IF_ERROR(CheckInHostMemory(request));
    return Spread(&Client::Lookup, request, Allowance(options));
  }

  absl::StatusOr<PingResult> Ping(const PingRequest& request, const CallOptions& options) override {
    return Spread(&Client::Ping, request, Allowance(options));
  }

  absl::StatusOr<KvCache> CreateKvCache(const KvCacheSpec& spec,
                                        const CallOptions& options) override {
    if (!spec.server.empty()) return ClientAt(spec.server).CreateKvCache(spec, options);
    return OnOne(&Client::CreateKvCache, spec, Allowance(options));
  }

  absl::StatusOr<WriteResult> Upsert(const UpsertRequest&, const CallOptions&) override {
    return Refuse("change rows");
  }
  absl::StatusOr<WriteResult> Update(const UpdateRequest&, const CallOptions&) override {
    return Refuse("change rows");
  }
  absl::StatusOr<ModelStatus> StreamTables(const std::string&, const std::vector<TableSpec>&,
                                           const Client::TableReader&,
                                           const LoadOptions&) override {
    return Refuse("load a model");
  }
  absl::StatusOr<ModelStatus> RollBackModel(const std::string&, int64_t,
                                            const CallOptions&) override {
    return Refuse("roll a model back");
  }
  absl::Status UnloadModel(const std::string&, const CallOptions&) override {
    return Refuse("unload a model");
  }

  absl::StatusOr<ModelStatus> ExportModel(const std::string& model, const std::string& path,
                                          const ExportOptions& options) override {
    return front_.ExportModel(model, path, options);
  }
  absl::StatusOr<ModelStatus> DescribeModel(const std::string& model,
                                            const CallOptions& options) override {
    return front_.DescribeModel(model, options);
  }
  absl::StatusOr<ServerStatus> GetStatus(const CallOptions& options) override {
    return front_.GetStatus(options);
  }
  absl::StatusOr<std::string> GetMetrics(const CallOptions& options) override {
    return front_.GetMetrics(options);
  }

 private:
  template <class Request, class Result>
  using Method = absl::StatusOr<Result> (Client::*)(const Request&, const CallOptions&) const;

  absl::Status Refuse(std::string_view deed) const {
    return absl::FailedPreconditionError(
        absl::StrCat(front_.address(),
                     " is a balanced name, through which a call reaches any one replica; to ", deed,
                     ", connect to the list of their addresses. Replicas can also load at their "
                     "start, with --model"));
  }

  template <class Request, class Result>
  absl::StatusOr<Result> Spread(Method<Request, Result> method, const Request& request,
                                const Allowance& allowance) {
    absl::StatusOr<Result> result = (front_.*method)(request, allowance.rest());
    return result.status() == NeedsOneServerError() ? OnOne(method, request, allowance) : result;
  }

  // On the replica whose turn it is, or on another if that one is dead or full.
  template <class Request, class Result>
  absl::StatusOr<Result> OnOne(Method<Request, Result> method, const Request& request,
                               const Allowance& allowance) {
    constexpr int kMostAttempts = 4;
    for (int attempts = 1;; ++attempts) {
      SW_ASSIGN_OR_RETURN(const ServerStatus replica, front_.GetStatus(allowance.rest()));
      if (replica.address.empty()) {
        return absl::FailedPreconditionError(absl::StrCat(
            "KV caches and large tensors need one server, and a replica of ", front_.address(),
            " does not know its own address; start it with --advertise HOST:PORT"));
      }
      absl::StatusOr<Result> result =
          (ClientAt(replica.address).*method)(request, allowance.rest());
      const bool try_another =
          absl::IsUnavailable(result.status()) || absl::IsResourceExhausted(result.status());
      if (!try_another || attempts == kMostAttempts) return result;
    }
  }

  Client ClientAt(const std::string& address) {
    // Replicas come and go. Caches and calls keep the connections that they use.
    constexpr size_t kMostKept = 256;
    absl::flat_hash_map<std::string, Client> dropped;  // Destroyed outside the lock.
    const MutexLock lock(mutex_);
    if (const auto found = pinned_.find(address); found != pinned_.end()) return found->second;
    if (pinned_.size() == kMostKept) dropped.swap(pinned_);
    return pinned_.emplace(address, OpenClient(address, options_)).first->second;
  }

  const Client front_;
  const ClientOptions options_;
  Workers workers_;
  Mutex mutex_;
  absl::flat_hash_map<std::string, Client> pinned_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

std::shared_ptr<Cluster> NewBalancedName(Client front, const ClientOptions& options) {
  return std::make_shared<BalancedName>(std::move(front), options);
}

}  // namespace sidewarp::internal
