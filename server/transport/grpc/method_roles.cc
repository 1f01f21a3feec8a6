#include "server/transport/grpc/method_roles.h"

#include <initializer_list>
#include <string>

#include "absl/base/no_destructor.h"
#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"

namespace sidewarp::server {
namespace {

using RolesByPath = absl::flat_hash_map<std::string, Role>;

RolesByPath ListRoles() {
  RolesByPath roles;
  const auto add = [&](Role role, std::string_view service,
                       std::initializer_list<std::string_view> methods) {
    for (const std::string_view method : methods) {
      roles.emplace(absl::StrCat("/", service, "/", method), role);
    }
  };
  // Probes and balancers have no token.
  add(Role::kNone, "grpc.health.v1.Health", {"Check", "Watch"});
  add(Role::kNone, "inference.GRPCInferenceService", {"ServerLive", "ServerReady"});

  // PendingCall checks each call inside a Call stream.
  add(Role::kCompute, "sidewarp.v1.SidewarpService",
      {"Attention", "Lookup", "CreateKvCache", "AttendKvCache", "ExportKvCache", "ForkKvCache",
       "TruncateKvCache", "DescribeKvCache", "RenewKvCaches", "CloseKvCache", "Call", "HoldBuffer",
       "WriteBuffer", "ReadBuffer", "DescribeModel", "GetStatus", "Ping"});
  add(Role::kCompute, "inference.GRPCInferenceService",
      {"ServerMetadata", "ModelReady", "ModelMetadata", "ModelConfig", "ModelStatistics",
       "RepositoryIndex", "ModelInfer", "ModelStreamInfer"});
  add(Role::kCompute, "grpc.reflection.v1.ServerReflection", {"ServerReflectionInfo"});
  add(Role::kCompute, "grpc.reflection.v1alpha.ServerReflection", {"ServerReflectionInfo"});
  return roles;
}

}  // namespace

Role RoleNeededFor(std::string_view path) {
  static const absl::NoDestructor<RolesByPath> kRoles(ListRoles());
  const auto found = kRoles->find(path);
  return found == kRoles->end() ? Role::kAdmin : found->second;
}

}  // namespace sidewarp::server
