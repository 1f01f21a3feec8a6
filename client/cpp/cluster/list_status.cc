#include "client/cpp/cluster/list_status.h"

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_join.h"
#include "client/cpp/cluster/failures.h"
#include "client/cpp/cluster/layout.h"

namespace sidewarp::internal {

absl::StatusOr<ServerStatus> StatusOfAll(const Members& members, const Allowance& allowance) {
  auto answers =
      members.OnAll([&](const Client& member) { return member.GetStatus(allowance.rest()); });
  ServerStatus whole = {.durable = true};
  Survey of_none;  // What the members would say of a model that they do not list.
  for (int i = 0; i < members.size(); ++i) {
    const absl::Status& failure = answers[i].status();
    of_none.emplace_back(failure.ok() ? ModelMissingError() : failure);
    if (!failure.ok()) whole.unreachable.emplace_back(members.OfServer(i, failure).message());
  }
  if (std::ssize(whole.unreachable) == members.size()) {
    return absl::Status(answers[0].status().code(), absl::StrJoin(whole.unreachable, "; "));
  }
  std::map<std::string, Survey> surveys;
  for (int i = 0; i < members.size(); ++i) {
    if (!answers[i].ok()) continue;
    ServerStatus& part = *answers[i];
    if (whole.version.empty()) whole.version = part.version;
    whole.host_table_bytes += part.host_table_bytes;
    whole.host_table_bytes_limit += part.host_table_bytes_limit;
    whole.durable &= part.durable;
    for (DeviceStatus& device : part.devices) {
      device.server = members[i].address();
      whole.devices.push_back(std::move(device));
    }
    for (const ModelStatus& model : part.models)
      surveys.try_emplace(model.name, of_none).first->second[i] = model;
  }
  for (const auto& [name, survey] : surveys) {
    const absl::StatusOr<ModelStatus> model = JoinStatuses(members, survey);
    whole.models.push_back(model.value_or(
        ModelStatus{.name = name, .failure = std::string(model.status().message())}));
  }
  return whole;
}

}  // namespace sidewarp::internal
