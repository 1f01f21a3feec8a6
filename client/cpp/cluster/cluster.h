// What a Client hands its calls to if it stands for several servers. docs/many-servers.md has the
// rules. All methods wait for their result, and are as those of Client.
#ifndef SIDEWARP_CLIENT_CPP_CLUSTER_CLUSTER_H_
#define SIDEWARP_CLIENT_CPP_CLUSTER_CLUSTER_H_

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cpp/call.h"
#include "sidewarp/client.h"

namespace sidewarp::internal {

// As a Route it takes ClusterCalls, and runs them on threads of its own.
class Cluster : public Route {
 public:
  virtual std::vector<Client> members() const = 0;

  virtual absl::StatusOr<AttentionResult> Attention(const AttentionRequest& request,
                                                    const CallOptions& options) = 0;
  virtual absl::StatusOr<LookupResult> Lookup(const LookupRequest& request,
                                              const CallOptions& options) = 0;
  virtual absl::StatusOr<PingResult> Ping(const PingRequest& request,
                                          const CallOptions& options) = 0;
  virtual absl::StatusOr<WriteResult> Upsert(const UpsertRequest& request,
                                             const CallOptions& options) = 0;
  virtual absl::StatusOr<WriteResult> Update(const UpdateRequest& request,
                                             const CallOptions& options) = 0;
  virtual absl::StatusOr<KvCache> CreateKvCache(const KvCacheSpec& spec,
                                                const CallOptions& options) = 0;

  virtual absl::StatusOr<ModelStatus> StreamTables(const std::string& model,
                                                   const std::vector<TableSpec>& tables,
                                                   const Client::TableReader& read,
                                                   const LoadOptions& options) = 0;
  virtual absl::StatusOr<ModelStatus> ExportModel(const std::string& model, const std::string& path,
                                                  const ExportOptions& options) = 0;
  virtual absl::StatusOr<ModelStatus> DescribeModel(const std::string& model,
                                                    const CallOptions& options) = 0;
  virtual absl::StatusOr<ModelStatus> RollBackModel(const std::string& model, int64_t version,
                                                    const CallOptions& options) = 0;
  virtual absl::Status UnloadModel(const std::string& model, const CallOptions& options) = 0;
  virtual absl::StatusOr<ServerStatus> GetStatus(const CallOptions& options) = 0;
  virtual absl::StatusOr<std::string> GetMetrics(const CallOptions& options) = 0;
};

std::shared_ptr<Cluster> NewServerList(std::vector<Client> members);
// `front` is a client of the name itself, whose connection spreads its calls.
std::shared_ptr<Cluster> NewBalancedName(Client front, const ClientOptions& options);

}  // namespace sidewarp::internal

#endif  // SIDEWARP_CLIENT_CPP_CLUSTER_CLUSTER_H_
