#include "client/cpp/cluster/host_tensors.h"

#include <initializer_list>
#include <string_view>
#include <utility>

#include "client/cpp/cluster/failures.h"

namespace sidewarp::internal {
namespace {

absl::Status RefuseAnyOnGpu(
    std::initializer_list<std::pair<std::string_view, const Tensor*>> fields) {
  for (const auto& [field, tensor] : fields) {
    if (!tensor->on_gpu()) continue;
    return Invalid(field,
                   " is on a GPU; a client of several servers needs it in host memory, so make "
                   "this call on the client that shared it");
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckInHostMemory(const AttentionRequest& request) {
  return RefuseAnyOnGpu({{"q", &request.q},
                         {"k", &request.k},
                         {"v", &request.v},
                         {"mask", &request.mask},
                         {"alibi_slopes", &request.alibi_slopes},
                         {"sinks", &request.sinks},
                         {"cu_seqlens_q", &request.cu_seqlens_q},
                         {"cu_seqlens_k", &request.cu_seqlens_k},
                         {"out", &request.out},
                         {"lse", &request.lse}});
}

absl::Status CheckInHostMemory(const LookupRequest& request) {
  return RefuseAnyOnGpu({{"ids", &request.ids},
                         {"lengths", &request.lengths},
                         {"offsets", &request.offsets},
                         {"weights", &request.weights},
                         {"out", &request.out}});
}

absl::Status CheckInHostMemory(const UpsertRequest& request) {
  return RefuseAnyOnGpu({{"ids", &request.ids}, {"rows", &request.rows}});
}

absl::Status CheckInHostMemory(const UpdateRequest& request) {
  return RefuseAnyOnGpu({{"ids", &request.ids},
                         {"lengths", &request.lengths},
                         {"offsets", &request.offsets},
                         {"weights", &request.weights},
                         {"grads", &request.grads}});
}

}  // namespace sidewarp::internal
