// The servers of a list, and the ways to call one or all of them.
#ifndef SIDEWARP_CLIENT_CPP_CLUSTER_MEMBERS_H_
#define SIDEWARP_CLIENT_CPP_CLUSTER_MEMBERS_H_

#include <atomic>
#include <cstddef>
#include <string>
#include <thread>
#include <type_traits>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "client/cpp/deadline.h"
#include "sidewarp/client.h"

namespace sidewarp::internal {

// Thread-safe.
class Members {
 public:
  explicit Members(std::vector<Client> clients);

  int size() const { return static_cast<int>(clients_.size()); }
  const Client& operator[](int index) const { return clients_[index]; }
  const std::vector<Client>& clients() const { return clients_; }

  // As in "shard 1 of 3 (host:7410)".
  std::string NameOf(std::string_view role, int index) const;
  // `status` with that before its message, unless it is OK.
  absl::Status OfShard(int index, const absl::Status& status) const;
  absl::Status OfServer(int index, const absl::Status& status) const;

  // Gives `attempt` each member in turn, until one has an answer that is neither UNAVAILABLE nor
  // one to `pass_over`. Those that were unavailable lately come last.
  template <class Attempt>
  auto OnAny(Attempt attempt, bool (*pass_over)(const absl::Status&) = nullptr) {
    std::invoke_result_t<Attempt, const Client&> result;
    const auto keep = [&](const Client& member) { return (result = attempt(member)).status(); };
    if (absl::Status status = TryInTurn(keep, pass_over); !status.ok()) result = std::move(status);
    return result;
  }

  // The results of `call` for all members, made at once.
  template <class Function>
  auto OnAll(Function call) const {
    std::vector<std::invoke_result_t<Function, const Client&>> results(clients_.size());
    {
      std::vector<std::jthread> threads;
      for (int i = 1; i < size(); ++i)
        threads.emplace_back([&, i] { results[i] = call(clients_[i]); });
      results[0] = call(clients_[0]);
    }
    return results;
  }

 private:
  std::vector<int> NextOrder();
  absl::Status TryInTurn(absl::FunctionRef<absl::Status(const Client&)> attempt,
                         bool (*pass_over)(const absl::Status&));

  const std::vector<Client> clients_;
  std::vector<std::atomic<Deadline>> rests_until_;
  std::atomic<size_t> turn_ = 0;
};

}  // namespace sidewarp::internal

#endif  // SIDEWARP_CLIENT_CPP_CLUSTER_MEMBERS_H_
