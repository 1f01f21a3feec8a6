// Checks the lengths of a request's lists, before anything is allocated for each entry.
#ifndef SIDEWARP_SERVER_TRANSPORT_REQUEST_COUNTS_H_
#define SIDEWARP_SERVER_TRANSPORT_REQUEST_COUNTS_H_

#include "absl/status/status.h"
#include "server/transport/limits.h"
#include "sidewarp/v1/call.pb.h"

namespace sidewarp::server {

absl::Status CheckCounts(const v1::AttentionRequest& request, const Limits& limits);
absl::Status CheckCounts(const v1::LookupRequest& request, const Limits& limits);
absl::Status CheckCounts(const v1::UpdateRequest& request, const Limits& limits);
absl::Status CheckCounts(const v1::AttendKvCacheRequest& request, const Limits& limits);
absl::Status CheckCounts(const v1::RenewKvCachesRequest& request, const Limits& limits);

}  // namespace sidewarp::server

#endif  // SIDEWARP_SERVER_TRANSPORT_REQUEST_COUNTS_H_
