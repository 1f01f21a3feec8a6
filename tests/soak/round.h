// Calls that are under way together, some of which their caller gives up.
#ifndef SIDEWARP_TESTS_SOAK_ROUND_H_
#define SIDEWARP_TESTS_SOAK_ROUND_H_

#include <chrono>
#include <cstdint>
#include <map>
#include <random>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/log/check.h"
#include "sidewarp/client.h"

namespace sidewarp::soak {

// For calls that must succeed: one that takes this long has been lost.
inline CallOptions Patiently() { return {.timeout = std::chrono::seconds(60)}; }

// How many calls of each op have ended in each way.
using Tally = std::map<std::pair<std::string_view, std::string_view>, int64_t>;

// A wrong result, or an error that the caller has not brought about, aborts the program.
class Round {
 public:
  explicit Round(unsigned seed) : random_(seed) {}

  int Below(size_t limit) { return static_cast<int>(random_() % limit); }
  bool OneIn(int count) { return Below(count) == 0; }

  // `start` takes CallOptions and returns a Future. `check` later gets its result, or `if_given_up`
  // is called.
  template <class Start, class Check, class IfGivenUp = void (*)()>
  void Add(
      std::string_view op, const Start& start, const Check& check,
      const IfGivenUp& if_given_up = [] {}) {
    const auto fate = OneIn(12) ? static_cast<Fate>(1 + Below(3)) : Fate::kAwaited;
    CallOptions options = Patiently();
    if (fate == Fate::kHurried) {
      options.timeout = std::chrono::microseconds(OneIn(2) ? 1000 + Below(3000) : 1 + Below(300));
    }
    auto future = start(options);
    if (fate == Fate::kCancelledAtOnce) future.Cancel();
    pending_.emplace_back(
        [this, op, fate, check, if_given_up, future = std::move(future)]() mutable {
          if (fate == Fate::kCancelledLater) future.Cancel();
          const auto result = future.Get();
          if (result.ok()) {
            check(*result);
            return Count(op);
          }
          const bool hurried = fate == Fate::kHurried;
          CHECK(hurried ? absl::IsDeadlineExceeded(result.status())
                        : fate != Fate::kAwaited && absl::IsCancelled(result.status()))
              << op << ": " << result.status();
          Count(op, hurried ? "late" : "cancelled");
          if_given_up();
        });
  }

  // Waits for the calls and checks them.
  void Finish() {
    for (auto& call : pending_) call();
    pending_.clear();
  }

  // For a call that was made and checked outside the round.
  void Count(std::string_view op, std::string_view outcome = "checked") {
    ++tally_[{op, outcome}];
    ++uncollected_;
  }
  int64_t CollectCount() { return std::exchange(uncollected_, 0); }
  const Tally& tally() const { return tally_; }

 private:
  enum class Fate : uint8_t { kAwaited, kHurried, kCancelledAtOnce, kCancelledLater };

  std::mt19937 random_;
  std::vector<absl::AnyInvocable<void()>> pending_;
  Tally tally_;
  int64_t uncollected_ = 0;
};

template <class T>
T Must(absl::StatusOr<T> result) {
  CHECK_OK(result);
  return *std::move(result);
}

}  // namespace sidewarp::soak

#endif  // SIDEWARP_TESTS_SOAK_ROUND_H_
