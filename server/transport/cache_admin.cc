#include "server/transport/cache_admin.h"

#include <optional>
#include <string_view>
#include <vector>

#include "absl/log/log.h"
#include "server/base/errors.h"
#include "server/transport/messages.h"
#include "server/transport/request_counts.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::server {
namespace {

absl::StatusOr<kv::Spec> DecodeSpec(const v1::KvCacheSpec& message) {
  kv::Spec spec = {.layers = message.layers(),
                   .kv_heads = message.kv_heads(),
                   .head_dim = message.head_dim(),
                   .value_dim = message.has_value_dim() ? message.value_dim() : message.head_dim()};
  SW_ASSIGN_OR_RETURN(spec.dtype, DecodeType("spec", message.dtype()));
  if (message.has_k_scale()) spec.k_scale = message.k_scale();
  if (message.has_v_scale()) spec.v_scale = message.v_scale();
  if (message.has_window()) spec.window = message.window();
  if (message.has_lease_millis()) spec.lease = std::chrono::milliseconds(message.lease_millis());
  return spec;
}

void EncodeSpec(const kv::Spec& spec, v1::KvCacheSpec& message) {
  message.set_layers(spec.layers);
  message.set_kv_heads(spec.kv_heads);
  message.set_head_dim(spec.head_dim);
  message.set_value_dim(spec.value_dim);
  message.set_dtype(static_cast<v1::DataType>(spec.dtype));
  if (spec.dtype == DType::kFloat8E4M3) {
    message.set_k_scale(spec.k_scale.value_or(1));
    message.set_v_scale(spec.v_scale.value_or(1));
  }
  if (spec.window) message.set_window(*spec.window);
  message.set_lease_millis(spec.lease.count());
}

absl::Status EncodeInfo(const absl::StatusOr<kv::CacheInfo>& info, v1::KvCacheInfo& message) {
  SW_RETURN_IF_ERROR(info.status());
  message.set_id(std::string_view(reinterpret_cast<const char*>(&info->id), sizeof info->id));
  EncodeSpec(info->spec, *message.mutable_spec());
  message.set_device(info->device);
  message.mutable_lengths()->Assign(info->lengths.begin(), info->lengths.end());
  message.mutable_first_tokens()->Assign(info->first_tokens.begin(), info->first_tokens.end());
  message.set_pages(static_cast<int64_t>(info->pages));
  return absl::OkStatus();
}

}  // namespace

absl::Status Answer(const Services& services, const v1::CreateKvCacheRequest& request,
                    v1::CreateKvCacheResponse& response) {
  if (!request.has_spec()) return Invalid("spec is missing; it is required");
  SW_ASSIGN_OR_RETURN(const kv::Spec spec, DecodeSpec(request.spec()));
  std::string_view device = request.device();
  if (!request.beside().empty()) {
    if (!device.empty()) return Invalid("device and beside are both given; give at most one");
    SW_ASSIGN_OR_RETURN(const kv::CacheId id, DecodeCacheId("beside", request.beside()));
    SW_ASSIGN_OR_RETURN(const kv::Format format, services.caches.FormatOf(id, "beside"));
    device = format.member->name();
  }
  return EncodeInfo(services.caches.Create(spec, device), *response.mutable_cache());
}

absl::Status Answer(const Services& services, const v1::ForkKvCacheRequest& request,
                    v1::ForkKvCacheResponse& response) {
  SW_ASSIGN_OR_RETURN(const kv::CacheId id, DecodeCacheId("id", request.id()));
  return EncodeInfo(services.caches.Fork(id), *response.mutable_cache());
}

absl::Status Answer(const Services& services, const v1::TruncateKvCacheRequest& request,
                    v1::TruncateKvCacheResponse&) {
  SW_ASSIGN_OR_RETURN(const kv::CacheId id, DecodeCacheId("id", request.id()));
  return services.caches.Truncate(
      id, request.length(), request.has_layer() ? std::optional(request.layer()) : std::nullopt);
}

absl::Status Answer(const Services& services, const v1::DescribeKvCacheRequest& request,
                    v1::DescribeKvCacheResponse& response) {
  SW_ASSIGN_OR_RETURN(const kv::CacheId id, DecodeCacheId("id", request.id()));
  return EncodeInfo(services.caches.Describe(id), *response.mutable_cache());
}

absl::Status Answer(const Services& services, const v1::RenewKvCachesRequest& request,
                    v1::RenewKvCachesResponse& response) {
  SW_RETURN_IF_ERROR(CheckCounts(request, services.limits));
  std::vector<kv::CacheId> ids(request.ids_size());
  for (int i = 0; i < request.ids_size(); ++i) {
    const absl::StatusOr<kv::CacheId> id = DecodeCacheId("it", request.ids(i));
    if (!id.ok()) return InContext(absl::StrCat("ids[", i, "]"), id.status());
    ids[i] = *id;
  }
  for (const int32_t place : services.caches.Renew(ids)) response.add_lost(place);
  return absl::OkStatus();
}

absl::Status Answer(const Services& services, const v1::CloseKvCacheRequest& request,
                    v1::CloseKvCacheResponse&) {
  SW_ASSIGN_OR_RETURN(const kv::CacheId id, DecodeCacheId("id", request.id()));
  return services.caches.Close(id);
}

absl::Status Answer(const Services& services, const v1::CallRequest& request,
                    v1::CallResponse& response) {
  switch (request.kind_case()) {
    case v1::CallRequest::kCreateKvCache:
      return Answer(services, request.create_kv_cache(), *response.mutable_create_kv_cache());
    case v1::CallRequest::kForkKvCache:
      return Answer(services, request.fork_kv_cache(), *response.mutable_fork_kv_cache());
    case v1::CallRequest::kTruncateKvCache:
      return Answer(services, request.truncate_kv_cache(), *response.mutable_truncate_kv_cache());
    case v1::CallRequest::kDescribeKvCache:
      return Answer(services, request.describe_kv_cache(), *response.mutable_describe_kv_cache());
    case v1::CallRequest::kRenewKvCaches:
      return Answer(services, request.renew_kv_caches(), *response.mutable_renew_kv_caches());
    case v1::CallRequest::kCloseKvCache:
      return Answer(services, request.close_kv_cache(), *response.mutable_close_kv_cache());
    default:
      LOG(FATAL) << "a call of kind " << request.kind_case() << " is not answered here";
  }
}

}  // namespace sidewarp::server
