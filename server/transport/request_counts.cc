#include "server/transport/request_counts.h"

#include <algorithm>
#include <string_view>

#include "server/base/errors.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::server {
namespace {

absl::Status CheckCount(std::string_view field, size_t count, std::string_view things, size_t most,
                        std::string_view flag) {
  if (count <= most) return absl::OkStatus();
  return Invalid(field, " has too many ", things, ": ", count, "; the most is ", most, " (", flag,
                 ")");
}

template <class Request>
absl::Status CheckFeatureCount(const Request& request, const Limits& limits) {
  const std::string_view lines = request.feature_lines();
  if (lines.size() > limits.features) {
    const size_t names = std::ranges::count(lines, '\n');
    if (names > limits.features) {
      return CheckCount("feature_lines", names, "names", limits.features, "--max-features");
    }
  }
  return CheckCount("features", request.features_size(), "names", limits.features,
                    "--max-features");
}

absl::Status CheckSequenceCount(std::string_view field, const v1::Tensor& starts,
                                const Limits& limits) {
  if (starts.shape().empty() || starts.shape(0) < 1) return absl::OkStatus();
  return CheckCount(field, starts.shape(0) - 1, "sequences", limits.packed_sequences,
                    "--max-packed-sequences");
}

absl::Status CheckCachesNamed(std::string_view field, size_t count, const Limits& limits) {
  return CheckCount(field, count, "entries", limits.caches_per_call, "--max-caches-per-call");
}

}  // namespace

absl::Status CheckCounts(const v1::AttentionRequest& request, const Limits& limits) {
  SW_RETURN_IF_ERROR(CheckSequenceCount("cu_seqlens_q", request.cu_seqlens_q(), limits));
  return CheckSequenceCount("cu_seqlens_k", request.cu_seqlens_k(), limits);
}

absl::Status CheckCounts(const v1::LookupRequest& request, const Limits& limits) {
  return CheckFeatureCount(request, limits);
}

absl::Status CheckCounts(const v1::UpdateRequest& request, const Limits& limits) {
  return CheckFeatureCount(request, limits);
}

absl::Status CheckCounts(const v1::AttendKvCacheRequest& request, const Limits& limits) {
  SW_RETURN_IF_ERROR(CheckCounts(request.attention(), limits));
  return CheckCachesNamed("steps", request.steps_size(), limits);
}

absl::Status CheckCounts(const v1::RenewKvCachesRequest& request, const Limits& limits) {
  return CheckCachesNamed("ids", request.ids_size(), limits);
}

}  // namespace sidewarp::server
