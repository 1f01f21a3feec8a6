// What calls take and return. proto/sidewarp/v1 gives the full meaning of each field.
#ifndef SIDEWARP_REQUESTS_H_
#define SIDEWARP_REQUESTS_H_

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "sidewarp/dtype.h"
#include "sidewarp/narrow_float.h"
#include "sidewarp/shard.h"
#include "sidewarp/table_spec.h"
#include "sidewarp/tensor.h"

namespace sidewarp {

// Where a call's time went inside the server. Copy and kernel times are those of the whole launch.
struct Timing {
  std::chrono::nanoseconds queue{};
  std::chrono::nanoseconds copy{};
  std::chrono::nanoseconds kernel{};
  std::chrono::nanoseconds total{};
  int requests_in_launch = 0;
  std::string device;
};

// The values of these three are those of their namesakes in sidewarp.v1.
enum class Layout : uint8_t { kBshd = 0, kBhsd = 1 };
enum class Pooling : uint8_t { kSum = 0, kMean = 1, kMax = 2, kNone = 3, kCount = 4 };
enum class OnBadId : uint8_t { kError = 0, kSkip = 1 };

// Shows keys from `left` before a query's position to `right` after it. Unset is unbounded.
struct Window {
  std::optional<int64_t> left;
  std::optional<int64_t> right;
};

struct AttentionRequest {
  Tensor q;
  Tensor k;
  Tensor v;
  Layout layout = Layout::kBshd;
  bool causal = false;
  // Query i stands at position i + q_offset. By default keys - queries; 0 is PyTorch's is_causal.
  std::optional<int64_t> q_offset;
  Window window;
  std::optional<float> scale;
  float softcap = 0;
  // Broadcasts to [batch, heads, queries, keys]. A bool keeps where true; a float is added.
  Tensor mask;
  // Both float32 [heads].
  Tensor alibi_slopes;
  Tensor sinks;
  // With these, q, k, v and the output are packed [tokens, heads, dim].
  Tensor cu_seqlens_q;
  Tensor cu_seqlens_k;
  // For float8 only.
  std::optional<float> q_descale;
  std::optional<float> k_descale;
  std::optional<float> v_descale;
  RoundMode round_mode = RoundMode::kNearestEven;
  bool return_lse = false;
  bool return_timing = false;
  // Where to write the results, instead of new tensors on the heap. `lse` implies return_lse.
  Tensor out;
  Tensor lse;
};

struct AttentionResult {
  Tensor out;
  Tensor lse;
  std::optional<Timing> timing;
};

// Bags are feature-major: that of feature f and sample b is number f * batch + b.
struct LookupRequest {
  std::string model;
  // The table of each feature.
  std::vector<std::string> features;
  Tensor ids;
  // One of the two: the size of each bag, or bags + 1 offsets.
  Tensor lengths;
  Tensor offsets;
  Tensor weights;
  // None for sum, one for all features, or one for each.
  std::vector<Pooling> pooling;
  std::optional<int64_t> padding_id;
  OnBadId on_bad_id = OnBadId::kError;
  // By default the type of `out`, or else float32.
  std::optional<DType> out_dtype;
  bool return_timing = false;
  // Where to write the result, instead of a new tensor on the heap.
  Tensor out;
  // The positions of the features that have one bag for the whole batch.
  std::vector<int32_t> once;
  // Have the server keep the ids for an update.
  bool keep_ids = false;
  // Unless it is 0: read this version, or fail.
  int64_t model_version = 0;
};

struct LookupResult {
  Tensor out;  // [batch, sum of the features' dims], or without pooling [ids, dim].
  int64_t skipped_ids = 0;
  int64_t model_version = 0;
  std::optional<Timing> timing;
  int64_t unknown_ids = 0;  // Those that were no key of their table.
  uint64_t kept_ids = 0;    // For UpdateRequest.
  bool superseded = false;  // The model_version that was asked for is the previous one.
};

// A call that asks for no work, which measures what the transport alone costs.
struct PingRequest {
  uint32_t request_bytes = 0;
  uint32_t reply_bytes = 0;
};

struct PingResult {
  size_t reply_bytes = 0;
};

// Its tensors are in host memory.
struct Table {
  std::string name;
  Tensor rows;  // [rows, dim] of floats, or [rows, bytes] of uint8 as LoadOptions::packed says.
  Tensor keys;  // If given, int64 [rows]: the id of each row.
};

struct ModelStatus {
  std::string name;
  int64_t version = 0;
  std::string device;
  std::vector<TableSpec> tables;
  int64_t size_bytes = 0;
  int64_t host_bytes = 0;
  int64_t previous_version = 0;  // 0 if there is none to roll back to.
  int64_t writes = 0;
  std::string failure;  // Empty unless the version is damaged on the server's disk.
  // Set for a version of a sharded model. From a list, `shard` is that of the first server.
  std::optional<Shard> shard;
  std::optional<Shard> previous_shard;
};

struct DeviceStatus {
  std::string name;
  std::string model;
  std::string backend;
  std::string reason;
  std::string failure;  // Empty while the device works.
  int64_t queued_requests = 0;
  int64_t table_bytes = 0;
  int64_t table_bytes_limit = 0;
  int64_t launched_requests = 0;
  int64_t launches = 0;
  // The pool of pages for KV caches. A page that caches share counts once.
  int64_t kv_page_bytes = 0;
  int64_t kv_pages_used = 0;
  int64_t kv_pages_free = 0;
  int64_t kv_caches = 0;
  std::string server;  // From a list: the address of the device's server.
};

struct ServerStatus {
  std::string version;
  std::vector<DeviceStatus> devices;
  std::vector<ModelStatus> models;
  int64_t host_table_bytes = 0;
  int64_t host_table_bytes_limit = 0;
  bool durable = false;  // Whether it has a --data-dir.
  // The server's own, from its --advertise. It may be empty.
  std::string address;
  // From a list: why each of the servers that are left out gave no status.
  std::vector<std::string> unreachable;
};

}  // namespace sidewarp

#endif  // SIDEWARP_REQUESTS_H_
