// The C++ client of one Sidewarp server, or of many. docs/cpp.md is its manual.
#ifndef SIDEWARP_CLIENT_H_
#define SIDEWARP_CLIENT_H_

#include <initializer_list>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "sidewarp/future.h"
#include "sidewarp/kv_cache.h"
#include "sidewarp/merge.h"
#include "sidewarp/options.h"
#include "sidewarp/requests.h"
#include "sidewarp/tensor.h"
#include "sidewarp/writes.h"

namespace sidewarp {
namespace internal {
class Cluster;
class GrpcRoute;
class Leases;
class Router;
}  // namespace internal

// Any number of threads may use a client at once. Copies share its connections, which close when
// the last copy, cache and call have gone. If the server goes away, calls fail with UNAVAILABLE
// until it is back.
class Client {
 public:
  // `address` is "host:port", "unix:PATH", a list of those with commas, or a balanced name such as
  // "dns:///name:port". Fails unless a server answers there.
  static absl::StatusOr<Client> Connect(const std::string& address,
                                        const ClientOptions& options = {});
  // Replicas or shards, in the order of the shards. Fails unless at least one answers.
  static absl::StatusOr<Client> Connect(const std::vector<std::string>& addresses,
                                        const ClientOptions& options = {});
  static absl::StatusOr<Client> Connect(std::initializer_list<std::string> addresses,
                                        const ClientOptions& options = {}) {
    return Connect(std::vector<std::string>(addresses), options);
  }

  // For Connect.
  Client(std::shared_ptr<internal::Router> router, std::shared_ptr<internal::GrpcRoute> grpc);
  Client(std::string address, std::shared_ptr<internal::Cluster> cluster);

  // These wait for the result.
  absl::StatusOr<AttentionResult> Attention(const AttentionRequest& request,
                                            const CallOptions& options = {}) const;
  absl::StatusOr<LookupResult> Lookup(const LookupRequest& request,
                                      const CallOptions& options = {}) const;
  absl::StatusOr<PingResult> Ping(const PingRequest& request = {},
                                  const CallOptions& options = {}) const;

  // These do not. Leave the elements of the request's tensors alone until the call has ended.
  Future<AttentionResult> StartAttention(AttentionRequest request,
                                         const CallOptions& options = {}) const;
  Future<LookupResult> StartLookup(LookupRequest request, const CallOptions& options = {}) const;
  Future<PingResult> StartPing(PingRequest request = {}, const CallOptions& options = {}) const;
  void StartAttention(AttentionRequest request, const CallOptions& options,
                      Callback<AttentionResult> done) const;
  void StartLookup(LookupRequest request, const CallOptions& options,
                   Callback<LookupResult> done) const;

  // Writes to one model take effect in the order of their arrival. After a failure that leaves in
  // doubt whether one did, send it again with its TokenToRetry.
  absl::StatusOr<WriteResult> Upsert(const UpsertRequest& request,
                                     const CallOptions& options = {}) const;
  absl::StatusOr<WriteResult> Update(const UpdateRequest& request,
                                     const CallOptions& options = {}) const;
  Future<WriteResult> StartUpsert(UpsertRequest request, const CallOptions& options = {}) const;
  Future<WriteResult> StartUpdate(UpdateRequest request, const CallOptions& options = {}) const;

  // Opens an empty KV cache.
  absl::StatusOr<KvCache> CreateKvCache(const KvCacheSpec& spec,
                                        const CallOptions& options = {}) const;
  // KvCache::Attend for many caches of one shape, server and device. Their tokens follow one
  // another.
  absl::StatusOr<AttentionResult> Attend(std::span<const KvStep> steps, const KvRequest& request,
                                         const CallOptions& options = {}) const;
  Future<AttentionResult> StartAttend(std::span<const KvStep> steps, const KvRequest& request,
                                      const CallOptions& options = {}) const;
  void StartAttend(std::span<const KvStep> steps, const KvRequest& request,
                   const CallOptions& options, Callback<AttentionResult> done) const;

  // An uninitialised tensor that the server reads and writes in place if there is a lane, and one
  // on the heap otherwise. If it was the `out` of a call that timed out or was cancelled, the
  // server may still write to it: drop it and allocate another.
  absl::StatusOr<Tensor> Allocate(DType dtype, Shape shape) const;

  // A tensor for memory from cudaMalloc, which the server reads and writes in place by CUDA IPC.
  // That takes a server on this host with --allow-cuda-ipc. Sharing is slow, so keep the tensor, or
  // views of it, for many calls. Keep the memory allocated for as long.
  absl::StatusOr<Tensor> ShareGpuMemory(void* device_pointer, DType dtype, Shape shape,
                                        const CallOptions& options = {}) const;

  // Each replaces any model of that name, all tables at once. After a failure the old one serves.
  absl::StatusOr<ModelStatus> PutTables(const std::string& model, const std::vector<Table>& tables,
                                        const LoadOptions& options = {}) const;
  // Streams the tables of files that are on this side: safetensors files, an index of such, or
  // [TABLE=]FILE.npy.
  absl::StatusOr<ModelStatus> LoadTables(const std::string& model,
                                         std::span<const std::string> files,
                                         const LoadOptions& options = {}) const;
  absl::StatusOr<ModelStatus> LoadTables(const std::string& model, const std::string& path,
                                         const LoadOptions& options = {}) const;
  // Streams tables from anywhere. `read` fills `into` with the bytes at `offset` of the keys, rows
  // and moments of table number `table`, and is called on this thread: for one server, in the order
  // of the data.
  using TableReader =
      std::function<absl::Status(size_t table, size_t offset, std::span<std::byte> into)>;
  absl::StatusOr<ModelStatus> StreamTables(const std::string& model,
                                           const std::vector<TableSpec>& tables,
                                           const TableReader& read,
                                           const LoadOptions& options = {}) const;
  // Saves a model as it is at one moment, in a safetensors file on this side that LoadTables reads.
  // After a failure the path has what it had.
  absl::StatusOr<ModelStatus> ExportModel(const std::string& model, const std::string& path,
                                          const ExportOptions& options = {}) const;
  absl::StatusOr<ModelStatus> DescribeModel(const std::string& model,
                                            const CallOptions& options = {}) const;
  // Serves the previous version again. With its number, the call is safe to repeat.
  absl::StatusOr<ModelStatus> RollBackModel(const std::string& model, int64_t version = 0,
                                            const CallOptions& options = {}) const;
  absl::Status UnloadModel(const std::string& model, const CallOptions& options = {}) const;

  absl::StatusOr<ServerStatus> GetStatus(const CallOptions& options = {}) const;
  // What the server's /metrics serves, in Prometheus's text format.
  absl::StatusOr<std::string> GetMetrics(const CallOptions& options = {}) const;

  // Whether a lane is open at the moment: for a list, to every server.
  bool has_lane() const;

  // As given to Connect. Those of a list are joined by commas.
  const std::string& address() const { return address_; }
  // A client of each server of a list, which shares this one's connections. Otherwise there is one.
  std::vector<Client> members() const;

 private:
  std::string address_;
  // Either this, or the three below.
  std::shared_ptr<internal::Cluster> cluster_;
  std::shared_ptr<internal::Router> router_;
  std::shared_ptr<internal::GrpcRoute> grpc_;
  std::shared_ptr<internal::Leases> leases_;
};

}  // namespace sidewarp

#endif  // SIDEWARP_CLIENT_H_
