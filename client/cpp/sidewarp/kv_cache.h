// Keys and values that stay on one of the server's devices between calls.
#ifndef SIDEWARP_KV_CACHE_H_
#define SIDEWARP_KV_CACHE_H_

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "sidewarp/future.h"
#include "sidewarp/options.h"
#include "sidewarp/requests.h"
#include "sidewarp/tensor.h"

namespace sidewarp {
namespace internal {
class Ledger;
}

struct KvCacheSpec {
  int layers = 1;
  int kv_heads = 0;
  int head_dim = 0;
  std::optional<int> value_dim;  // By default head_dim.
  // How keys and values are stored: any floating-point type.
  DType dtype = DType::kBFloat16;
  // For float8, which stores x / scale. By default 1.
  std::optional<float> k_scale;
  std::optional<float> v_scale;
  // How many tokens a query sees before its own. Older pages are freed.
  std::optional<int64_t> window;
  // How long the cache outlives the client's last sign of life. By default a minute.
  std::optional<std::chrono::milliseconds> lease;
  // As named in DeviceStatus. By default the server chooses.
  std::string device;
  // Among many servers: the address of the one to hold it. By default they take turns.
  std::string server;
};

// Appends k and v to a layer, and attends over all that the layer then holds. The options are
// those of AttentionRequest, with positions counted from the start of the cache.
struct KvRequest {
  int layer = 0;
  // [tokens, heads, dim], of the cache's type; float16 or bfloat16 if that is float8. Without k
  // and v nothing is appended. Without q this is an import, which takes float8 as it is too.
  Tensor q;
  Tensor k;
  Tensor v;
  bool causal = true;
  std::optional<int64_t> q_offset;
  Window window;  // Its left side is by default the cache's window.
  std::optional<float> scale;
  float softcap = 0;
  // For a single cache. Broadcasts to [1, heads, queries, the layer's new length].
  Tensor mask;
  Tensor alibi_slopes;
  Tensor sinks;
  RoundMode round_mode = RoundMode::kNearestEven;
  bool return_lse = false;  // [heads, tokens]
  bool return_timing = false;
  Tensor out;
  Tensor lse;
};

struct KvExportRequest {
  int layer = 0;
  // By default all tokens, or those in the cache's window.
  std::optional<int64_t> start;
  std::optional<int64_t> end;
  // Where to write the results, instead of new tensors on the heap.
  Tensor k;
  Tensor v;
};

struct KvExportResult {
  // [tokens, kv_heads, dim], as they are stored.
  Tensor k;
  Tensor v;
  int64_t start = 0;
};

// A handle to a cache, from Client::CreateKvCache. The client renews its lease, and releases it
// when the last copy and the last call have gone. If the server restarts, or hears nothing for a
// whole lease, calls fail with NOT_FOUND: "cache lost".
//
// Any number of threads may use it, but while a call is changing a layer, another step on that
// layer fails with ABORTED. A step that fails, also by its timeout or by being cancelled, has
// appended nothing.
class KvCache {
 public:
  explicit KvCache(std::shared_ptr<internal::Ledger> ledger) : ledger_(std::move(ledger)) {}

  // With value_dim, lease, device and server filled in.
  const KvCacheSpec& spec() const;
  // How many tokens have been appended to each layer.
  std::vector<int64_t> lengths() const;

  absl::StatusOr<AttentionResult> Attend(const KvRequest& request,
                                         const CallOptions& options = {}) const;
  Future<AttentionResult> StartAttend(const KvRequest& request,
                                      const CallOptions& options = {}) const;
  void StartAttend(const KvRequest& request, const CallOptions& options,
                   Callback<AttentionResult> done) const;

  absl::StatusOr<KvExportResult> Export(const KvExportRequest& request,
                                        const CallOptions& options = {}) const;

  // A new cache with the same contents. The two share pages until they append to them.
  absl::StatusOr<KvCache> Fork(const CallOptions& options = {}) const;

  // Drops the tokens from `length` on, in every layer. If the server gives no answer this fails,
  // but the tokens count as dropped.
  absl::Status Truncate(int64_t length, const CallOptions& options = {}) const;

  // Frees its pages now. After a failure, the end of the lease does that.
  absl::Status Close(const CallOptions& options = {}) const;

 private:
  friend class internal::Ledger;

  std::shared_ptr<internal::Ledger> ledger_;
};

// One cache's part in a call that steps many: how many of the tokens of q, and of k and v, are its.
struct KvStep {
  KvCache cache;
  int64_t queries = 1;
  int64_t new_tokens = 1;
};

}  // namespace sidewarp

#endif  // SIDEWARP_KV_CACHE_H_
