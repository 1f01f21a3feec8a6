#include "client/cpp/cluster/members.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "absl/strings/str_format.h"
#include "client/cpp/cluster/failures.h"

namespace sidewarp::internal {

Members::Members(std::vector<Client> clients)
    : clients_(std::move(clients)), rests_until_(clients_.size()) {}

std::string Members::NameOf(std::string_view role, int index) const {
  return absl::StrFormat("%s %d of %d (%s)", role, index, size(), clients_[index].address());
}

absl::Status Members::OfShard(int index, const absl::Status& status) const {
  return status.ok() ? status : InContext(NameOf("shard", index), status);
}

absl::Status Members::OfServer(int index, const absl::Status& status) const {
  return status.ok() ? status : InContext(NameOf("server", index), status);
}

std::vector<int> Members::NextOrder() {
  std::vector<int> order(clients_.size());
  std::iota(order.begin(), order.end(), 0);
  const Deadline now = Clock::now();
  const auto resting =
      std::ranges::stable_partition(order, [&](int i) { return rests_until_[i].load() <= now; });
  if (const size_t awake = order.size() - resting.size(); awake > 0) {
    std::rotate(order.begin(), order.begin() + static_cast<ptrdiff_t>(turn_++ % awake),
                resting.begin());
  }
  return order;
}

absl::Status Members::TryInTurn(absl::FunctionRef<absl::Status(const Client&)> attempt,
                                bool (*pass_over)(const absl::Status&)) {
  constexpr auto kRest = std::chrono::seconds(1);
  std::string dead;
  absl::Status refusal;
  for (const int index : NextOrder()) {
    absl::Status status = attempt(clients_[index]);
    if (absl::IsUnavailable(status)) {
      rests_until_[index].store(Clock::now() + kRest);
      absl::StrAppend(&dead, dead.empty() ? "" : "; ", OfServer(index, status).message());
    } else if (pass_over == nullptr || !pass_over(status)) {
      return status;
    } else if (refusal.ok() || IsModelMissing(refusal)) {
      refusal = std::move(status);
    }
  }
  // A model that the living lack may be on one of the dead.
  if (dead.empty() || (!refusal.ok() && !IsModelMissing(refusal))) return refusal;
  if (!refusal.ok()) absl::StrAppend(&dead, "; the others say: ", refusal.message());
  return absl::UnavailableError(absl::StrCat("no server of the list can take the call: ", dead));
}

}  // namespace sidewarp::internal
