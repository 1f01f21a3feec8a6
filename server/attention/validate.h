// The rules of an attention request, whatever device will run it.
#ifndef SIDEWARP_SERVER_ATTENTION_VALIDATE_H_
#define SIDEWARP_SERVER_ATTENTION_VALIDATE_H_

#include <cstdint>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "kernels/attention.h"
#include "server/attention/request.h"

namespace sidewarp::server::attention {

// What a valid request's problem points to, and the shapes of its results.
struct Geometry {
  absl::InlinedVector<int64_t, 2> query_starts, key_starts;
  Shape out_shape, lse_shape;
};

// Sets all of `problem` but its addresses on the device. It refers to `geometry` afterwards.
absl::Status Validate(const Request& request, kernels::AttentionProblem& problem,
                      Geometry& geometry);

// Validate's first and last parts, for a caller that sets the sequences of `problem` in between.
absl::Status ValidateTensors(const Request& request, bool packed,
                             kernels::AttentionProblem& problem, Geometry& geometry);
// `keys` is how many the mask covers.
absl::Status ValidateOptions(const Request& request, int64_t keys,
                             kernels::AttentionProblem& problem);

}  // namespace sidewarp::server::attention

#endif  // SIDEWARP_SERVER_ATTENTION_VALIDATE_H_
