// Turns a ModelInferRequest into a request of sidewarp.v1, whose checks do the rest.
#ifndef SIDEWARP_SERVER_TRANSPORT_OIP_REQUESTS_H_
#define SIDEWARP_SERVER_TRANSPORT_OIP_REQUESTS_H_

#include <string_view>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "inference.pb.h"
#include "server/base/clock.h"
#include "server/embedding/model_store.h"
#include "sidewarp/v1/attention.pb.h"
#include "sidewarp/v1/embedding.pb.h"

namespace sidewarp::server::oip {

inline constexpr std::string_view kOut = "out";
inline constexpr std::string_view kLse = "lse";

// What a request says beyond the op's own.
struct Asked {
  absl::InlinedVector<std::string_view, 2> outputs;  // Of the two above, in the order wanted.
  Time deadline = kNever;
};

// Both take the bytes of the tensors out of `from`.
absl::StatusOr<Asked> Translate(inference::ModelInferRequest& from, v1::AttentionRequest& to);
absl::StatusOr<Asked> Translate(inference::ModelInferRequest& from,
                                const embedding::ModelStore& models, v1::LookupRequest& to);

}  // namespace sidewarp::server::oip

#endif  // SIDEWARP_SERVER_TRANSPORT_OIP_REQUESTS_H_
