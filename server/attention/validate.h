// The rules of an attention request, whatever device will run it.
#ifndef SIDEWARP_SERVER_ATTENTION_VALIDATE_H_
#define SIDEWARP_SERVER_ATTENTION_VALIDATE_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/attention.h"
#include "server/attention/request.h"

namespace sidewarp::server::attention {

// What a valid request's problem points to, and the shapes of its results.
struct Geometry {
  std::vector<int64_t> query_starts, key_starts;
  Shape out_shape, lse_shape;
};

// Sets all of `problem` but its addresses on the device. It refers to `geometry` afterwards.
absl::Status Validate(const Request& request, kernels::AttentionProblem& problem,
                      Geometry& geometry);

}  // namespace sidewarp::server::attention

#endif  // SIDEWARP_SERVER_ATTENTION_VALIDATE_H_
