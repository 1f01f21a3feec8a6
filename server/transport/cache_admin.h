// The calls on KV caches that need no device, and are answered at once.
#ifndef SIDEWARP_SERVER_TRANSPORT_CACHE_ADMIN_H_
#define SIDEWARP_SERVER_TRANSPORT_CACHE_ADMIN_H_

#include "absl/status/status.h"
#include "server/transport/services.h"
#include "sidewarp/v1/call.pb.h"

namespace sidewarp::server {

absl::Status Answer(const Services& services, const v1::CreateKvCacheRequest& request,
                    v1::CreateKvCacheResponse& response);
absl::Status Answer(const Services& services, const v1::ForkKvCacheRequest& request,
                    v1::ForkKvCacheResponse& response);
absl::Status Answer(const Services& services, const v1::TruncateKvCacheRequest& request,
                    v1::TruncateKvCacheResponse& response);
absl::Status Answer(const Services& services, const v1::DescribeKvCacheRequest& request,
                    v1::DescribeKvCacheResponse& response);
absl::Status Answer(const Services& services, const v1::RenewKvCachesRequest& request,
                    v1::RenewKvCachesResponse& response);
absl::Status Answer(const Services& services, const v1::CloseKvCacheRequest& request,
                    v1::CloseKvCacheResponse& response);

// REQUIRES: `request` is one of the above.
absl::Status Answer(const Services& services, const v1::CallRequest& request,
                    v1::CallResponse& response);

}  // namespace sidewarp::server

#endif  // SIDEWARP_SERVER_TRANSPORT_CACHE_ADMIN_H_
