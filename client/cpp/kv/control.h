// Calls on KV caches that carry no tensors.
#ifndef SIDEWARP_CLIENT_CPP_KV_CONTROL_H_
#define SIDEWARP_CLIENT_CPP_KV_CONTROL_H_

#include <cstddef>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "client/cpp/call.h"
#include "sidewarp/v1/call.pb.h"

namespace sidewarp::internal {

// `options` with the time that is left until `deadline`.
CallOptions Until(Deadline deadline, CallOptions options = {});

// Makes attempts for as long as they are ABORTED by an earlier call on their layer, which the
// server may run long after its timeout.
absl::Status Patiently(const CallOptions& options,
                       absl::FunctionRef<absl::Status(const CallOptions&)> attempt);

// Sends `request` patiently, and waits for its answer, which may be as large as it or as
// `reply_bytes`.
absl::StatusOr<v1::CallResponse> RunControl(const std::shared_ptr<Route>& route,
                                            const v1::CallRequest& request,
                                            const CallOptions& options, size_t reply_bytes = 0);

}  // namespace sidewarp::internal

#endif  // SIDEWARP_CLIENT_CPP_KV_CONTROL_H_
