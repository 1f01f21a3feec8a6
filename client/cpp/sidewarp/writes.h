// What upserts and updates take and return. proto/sidewarp/v1/embedding.proto gives the full
// meaning of each field.
#ifndef SIDEWARP_WRITES_H_
#define SIDEWARP_WRITES_H_

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "sidewarp/requests.h"
#include "sidewarp/tensor.h"

namespace sidewarp {

// The server applies the requests that have one token only once.
using WriteToken = std::array<char, 16>;

WriteToken NewWriteToken();
// The token of the write that ended with `failure`. Sending that again with it is always safe.
std::optional<WriteToken> TokenToRetry(const absl::Status& failure);

// The values are those of sidewarp.v1.Optimizer.
enum class Optimizer : uint8_t { kRowwiseAdagrad = 0, kSgd = 1 };

struct UpsertRequest {
  std::string model;
  std::string table;
  Tensor ids;
  // [ids, dim] of floats, or [ids, bytes of a row] of uint8 in the table's format.
  Tensor rows;
  // By default each call makes a new one.
  std::optional<WriteToken> token;
  // Unless it is 0: fail if another version is being served.
  int64_t model_version = 0;
  bool return_timing = false;
};

struct UpdateRequest {
  std::string model;
  // These nine are the lookup's.
  std::vector<std::string> features;
  Tensor ids;
  Tensor lengths;
  Tensor offsets;
  Tensor weights;
  std::vector<Pooling> pooling;
  std::optional<int64_t> padding_id;
  OnBadId on_bad_id = OnBadId::kError;
  std::vector<int32_t> once;
  // In their place: LookupResult::kept_ids.
  uint64_t kept_ids = 0;

  Tensor grads;  // In the shape of the lookup's result.
  Optimizer optimizer = Optimizer::kRowwiseAdagrad;
  float lr = 0;
  std::optional<float> eps;
  uint64_t seed = 0;

  // As in UpsertRequest.
  std::optional<WriteToken> token;
  int64_t model_version = 0;
  bool return_timing = false;
};

struct WriteResult {
  int64_t model_version = 0;
  bool repeated = false;  // A request with this token had already been applied.
  int64_t new_keys = 0;   // Of an upsert.
  // Of an update.
  int64_t skipped_ids = 0;
  int64_t unknown_ids = 0;
  std::optional<Timing> timing;
};

}  // namespace sidewarp

#endif  // SIDEWARP_WRITES_H_
